// Compiles a formula of x and a that is typed in, such as "exp(-x*x) * sin(a*x)", and evaluates it for two
// values of a with the same code.
#include <planish/planish.h>

#include <cctype>
#include <iostream>
#include <sstream>

namespace {

using planish::Array;

// Records each operation as it reads it.
class Parser {
 public:
  Parser(const std::string& text, std::map<std::string, Array> variables)
      : text_(text), variables_(std::move(variables)) {}

  Array formula() {
    const Array value = sum();
    if (std::string rest; text_ >> rest) planish::fail("cannot read '", rest, "'");
    return value;
  }

 private:
  bool takes(char symbol) { return (text_ >> std::ws).peek() == symbol && text_.ignore(); }

  Array sum() {
    for (Array value = product();;) {
      if (takes('+'))
        value = value + product();
      else if (takes('-'))
        value = value - product();
      else
        return value;
    }
  }

  Array product() {
    for (Array value = power();;) {
      if (takes('*'))
        value = value * power();
      else if (takes('/'))
        value = value / power();
      else
        return value;
    }
  }

  Array power() {
    if (takes('-')) return -power();
    const Array base = atom();
    return takes('^') ? planish::power(base, power()) : base;
  }

  Array atom() {
    std::string name;
    while (std::isalpha(text_.peek()) != 0 || (!name.empty() && std::isdigit(text_.peek()) != 0))
      name += static_cast<char>(text_.get());
    if (takes('(')) {
      planish::Arrays operands{sum()};
      while (takes(',')) operands.push_back(sum());
      if (!takes(')')) planish::fail("a ')' is missing");
      return name.empty() && operands.size() == 1 ? operands[0] : planish::elementwise(name, operands);
    }
    if (variables_.contains(name)) return variables_.at(name);
    if (double number = 0; name.empty() && text_ >> number) return number;
    planish::fail("expected a number, x, a or a function", name.empty() ? "" : ", not '" + name + "'");
  }

  std::istringstream text_;
  std::map<std::string, Array> variables_;
};

}  // namespace

int main(int count, char** arguments) try {
  if (count != 2) planish::fail("usage: ", arguments[0], " FORMULA");
  const auto function = planish::jit([&](const Array& x, const Array& a) {
    return planish::full(x.shape(), Parser(arguments[1], {{"x", x}, {"a", a}}).formula(), x.dtype());
  });
  const std::vector<float> points{0, 1, 2};
  const auto x = planish::Tensor::wrap(planish::DType::f32, {3}, points.data());
  for (const double a : {1.0, 2.0}) {
    const planish::Tensor y = function(x, a);
    std::cout << "a = " << a << ":";
    for (const float value : y.elements<float>()) std::cout << " " << value;
    std::cout << "\n";
  }
  std::cout << "compiled " << function.cache().compileCount() << " time\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}
