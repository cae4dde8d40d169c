#include "compiler/onnx/operators.h"

#include <gtest/gtest.h>

#include <fstream>

namespace planish::importer {
namespace {

TEST(Operators, TheDocumentationEndsWithTheTable) {
  std::string table = "| Operator | From opset | Limits |\n|---|---|---|\n";
  for (const auto& [name, row] : operatorTable())
    table +=
        toText("| ", name, " | ", row.firstOpset, " | ", row.limits, row.limits.empty() ? "" : " ", "|\n");
  const std::string page = toText(std::ifstream("docs/operators.md").rdbuf());
  EXPECT_TRUE(page.ends_with(table)) << "docs/operators.md should end with:\n" << table;
  EXPECT_NE(page.find(toText("up to opset ", kNewestOpset)), std::string::npos);
}

}  // namespace
}  // namespace planish::importer
