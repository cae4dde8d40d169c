import re
from xml.etree import ElementTree

from bench.chart import LOSS, WIN, draw_chart


def test_a_loss_is_drawn_as_long_as_an_equal_win(tmp_path):
    draw_chart(tmp_path / "chart.svg", "R&D", [("<fast>", 4.0), ("slow", 0.25)])
    shapes = list(ElementTree.parse(tmp_path / "chart.svg").getroot())
    assert {"R&D", "<fast>", "4.00x", "slow", "0.25x", "1x"} <= {shape.text for shape in shapes}
    bars = {shape.get("fill"): re.match(r"M(\d+) \d+H(\d+)", shape.get("d", "")) for shape in shapes}
    win, loss = (int(bars[colour][2]) - int(bars[colour][1]) for colour in (WIN, LOSS))
    assert win > 100
    assert abs(win + loss) <= 1
