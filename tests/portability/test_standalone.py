"""Static libraries and WebAssembly modules, as docs/cpu.md uses them."""

import functools
import http.server
import re
import shutil
import subprocess
import sys
import threading

import emulation
import numpy as np
import pytest

import planish
from small_models import assert_lookup, lookup_feeds, write_lookup, write_model

PAGE = (emulation.ROOT / "docs/cpu.md").read_text()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("standalone")
    subprocess.run([sys.executable, emulation.ROOT / "examples/quickstart.py"], cwd=folder, check=True)
    subprocess.run(
        ["sh", "-ec", "\n".join(re.findall("^planish .*", PAGE, re.MULTILINE))], cwd=folder, check=True
    )
    for language, name in [("c", "main.c"), ("js", "main.mjs")]:
        (folder / name).write_text(re.search(f"```{language}\n(.*?)```", PAGE, re.DOTALL)[1])
    return folder


def printed(command, folder):
    return subprocess.check_output(command, shell=True, cwd=folder, text=True)


def test_a_static_library_needs_nothing_else(folder):
    assert printed("clang-22 -Wall -Werror -static main.c libmodel.a && ./a.out", folder) == "7.5 0 16.5 2\n"


def test_a_static_library_for_arm_links_beside_another(folder):
    (folder / "arm").mkdir()
    for name in ("model", "other"):
        planish.compile_to_file(folder / "model.onnx", folder / f"arm/lib{name}.a", targets="cpu:neon")
    link = "clang-22 --target=aarch64-linux-gnu -fuse-ld=lld -static main.c -Wl,--whole-archive arm/*.a"
    assert printed(f"{link} -Wl,--no-whole-archive && qemu-aarch64 a.out", folder) == "7.5 0 16.5 2\n"


def test_a_module_runs_in_node_and_refuses_wrong_inputs(folder):
    script = (folder / "main.mjs").read_text()
    assert printed("node main.mjs", folder) == "7.5 0 16.5 2\n"
    for old, new, message in [
        ("[2, 3]", "[3, 2]", "input 'x' has a wrong size along axis 1"),
        ("[2, 3]", "[4, 3]", "got 6 elements with the shape [4,3]"),
        ("Float32Array", "Array", "with its data in a Float32Array"),
    ]:
        (folder / "wrong.mjs").write_text(script.replace(old, new))
        assert (
            message
            in subprocess.run(["node", "wrong.mjs"], cwd=folder, capture_output=True, text=True).stderr
        )


def test_the_example_page_in_a_browser(folder, tmp_path):
    shutil.copy(emulation.ROOT / "examples/web/index.html", folder)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        # It resolves no names, so it can reach this server alone.
        options = ["--headless", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        options += ["--disable-background-networking", "--no-proxy-server", f"--user-data-dir={tmp_path}"]
        options += ["--enable-logging=stderr"]
        command = ["timeout", "120", "chromium", *options, f"http://127.0.0.1:{server.server_port}/"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as browser:
            logged = next((line for line in browser.stderr if ":CONSOLE" in line), "")
            browser.terminate()
        server.shutdown()
    (y,) = planish.compile(folder / "model.onnx").run({"x": np.ones((1, 3), np.float32)}).values()
    assert f'"y [1,2]: {y[0, 0]:g} {y[0, 1]:g}"' in logged


def test_a_module_checks_sizes_and_indices(tmp_path):
    program = emulation.compile_for("wasm", write_lookup(tmp_path / "m.onnx"))
    for change, message in [({"ids": np.array([0, 5, 1])}, "'/rows'"), ({"ids": np.arange(2)}, "'/y'")]:
        with pytest.raises(planish.Error, match=message):
            program.run(lookup_feeds(3) | change)
    for count in (0, 7):
        assert_lookup(program.run(lookup_feeds(count)), lookup_feeds(count))


@pytest.mark.parametrize(
    ("node", "output", "targets", "message"),
    [
        ("Neg(x)", "m.a", "cpu:x86-64", "holds one target, not 7"),
        ("Neg(x)", "m.pln", "wasm", "gives a .wasm file"),
        ("Neg(x)", "libmine.a", "cpu", "mine.h': it exists, and planish did not write it"),
        ("Unique(x)", "m.a", "cpu", "sizes that depend on data"),
        ("RandomNormalLike(x)", "m.wasm", "wasm", "needs a seed"),
    ],
)
def test_refusals_write_nothing(tmp_path, node, output, targets, message):
    model = write_model(tmp_path / "m.onnx", f"g (float[4] x) => (float[n] y) {{ y = {node} }}")
    (tmp_path / "mine.h").write_text("int mine;")
    with pytest.raises(planish.Error, match=message):
        planish.compile_to_file(model, tmp_path / output, targets=targets)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "mine.h"]
    assert (tmp_path / "mine.h").read_text() == "int mine;"
