#include "compiler/standalone/standalone.h"

#include <llvm/Support/JSON.h>

#include <fstream>

#include "compiler/pipeline.h"
#include "compiler/standalone/entry_points.h"
#include "planish/text.h"
#include "runtime/artifact_layout.h"
#include "standalone_loader.h"
#include "targets/cpu/cpu_target.h"
#include "targets/cpu/linker.h"

namespace planish {
namespace {

namespace fs = std::filesystem;

// The first line of what is written beside the output, by which a later compile knows that it may replace it.
constexpr std::string_view kMark = "/* Written by planish. */\n";
// Code reaches the weights with 32-bit offsets.
constexpr size_t kMostWeightBytes = 2'000'000'000;

std::string identifierOf(std::string name) {
  std::ranges::replace_if(name, [](char letter) { return !llvm::isAlnum(letter); }, '_');
  return name.empty() || !llvm::isAlpha(name[0]) ? "model_" + name : name;
}

std::string signatureOf(const Artifact& artifact) {
  const auto describe = [](const std::vector<TensorSpec>& specs) {
    llvm::json::Array list;
    for (const TensorSpec& spec : specs)
      list.push_back(llvm::json::Object{
          {"name", llvm::json::isUTF8(spec.name) ? spec.name : llvm::json::fixUTF8(spec.name)},
          {"dtype", toText(spec.dtype)},
          {"shape", spec.shape}});
    return list;
  };
  return llvm::formatv("{0}",
                       llvm::json::Value(llvm::json::Object{{"inputs", describe(artifact.inputs())},
                                                            {"outputs", describe(artifact.outputs())}}));
}

std::string headerOf(const Artifact& artifact, const std::string& name) {
  const auto listed = [](const std::vector<TensorSpec>& specs) {
    std::string lines;
    for (const TensorSpec& spec : specs) {
      // The model's names must not end the comment.
      std::string line = spec.name + ": " + spec.typeText();
      std::ranges::replace_if(line, [](char letter) { return letter == '*' || !llvm::isPrint(letter); }, '_');
      lines += " *   " + line + "\n";
    }
    return lines;
  };
  const auto axes = [](const std::vector<TensorSpec>& specs) {
    size_t count = 0;
    for (const TensorSpec& spec : specs) count += spec.shape.size();
    return count;
  };
  constexpr const char* kForm = R"(/* A model for the target {1}, which needs a processor with {2}.
 *
 * Inputs:
{3} * Outputs:
{4} *
 * Tensors are dense and row-major, and none overlaps an output. Sizes are listed axis by axis, one tensor after
 * another. Any thread may call these, with a workspace of its own. They return null, or what went wrong. */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

enum {{ {0}_input_axes = {5}, {0}_output_axes = {6} };

const char* {0}_plan(const int64_t* input_sizes, int64_t* output_sizes, int64_t* workspace_bytes);
const char* {0}_run(const int64_t* input_sizes, const void* const* inputs, void* const* outputs, void* workspace);
/* The names, types and shapes of the inputs and outputs, as JSON. */
const char* {0}_signature(void);

#ifdef __cplusplus
}
#endif
)";
  const format::ExecutableT& executable = *artifact.program().executables[0];
  return llvm::formatv(kForm, name, executable.target, joined(executable.features), listed(artifact.inputs()),
                       listed(artifact.outputs()), axes(artifact.inputs()), axes(artifact.outputs()));
}

void refuseToReplaceSource(const fs::path& path) {
  std::ifstream file(path);
  if (std::string line; std::getline(file, line) && line + "\n" != kMark)
    fail("cannot write '", path.string(), "': it exists, and planish did not write it");
}

void write(const fs::path& path, const std::string& text) {
  writeFileAtomically(path, std::as_bytes(std::span(text)));
}

}  // namespace

bool isStandalone(const fs::path& output, const CompileOptions& options) {
  return output.extension() == ".a" || llvm::is_contained(options.targets, "wasm");
}

void compileStandalone(const Source& source, const fs::path& output, const CompileOptions& options) {
  std::vector<cpu::Processor> processors = cpu::processorsNamed(options.targets, options.maxInstructionSet);
  if (processors.size() != 1)
    fail("a static library or a WebAssembly module holds one target, not ", processors.size());
  // Tile registers need the system's permission, and there is no runtime to ask for it.
  processors[0].tiles = cpu::Tiles::none;
  const bool isModule = output.extension() != ".a";
  if (isModule && output.extension() != ".wasm")
    fail("the target 'wasm' gives a .wasm file, or a .a file, not '", output.string(), "'");
  std::string stem = output.stem();
  if (!isModule && stem.starts_with("lib")) stem.erase(0, 3);
  const fs::path companion = output.parent_path() / (stem + (isModule ? ".mjs" : ".h"));
  refuseToReplaceSource(companion);

  const std::string name = isModule ? "model" : identifierOf(stem);
  const std::unique_ptr<codegen::Target> target = cpu::makeTarget(processors[0], cpu::Linking::none);
  const auto compiled = writtenInMemory(source.name, [&](ArtifactWriter& writer) {
    source.compile(options, writer, {.target = target.get(), .kernelPrefix = name + "_"});
  });
  const Artifact& artifact = *compiled;
  if (artifact.program().blocks.size() != 1 || !artifact.program().states.empty())
    fail(
        "a static library or a WebAssembly module cannot have state, branches, loops or sizes that depend on "
        "data");
  if (artifact.weights().size() > kMostWeightBytes)
    fail("a static library or a WebAssembly module cannot have more than 2 GB of weights");

  std::vector<std::string> objects;
  objects.push_back(compileEntryPoints(artifact, name, signatureOf(artifact), cpu::machineOf(processors[0])));
  for (const auto& kernel : artifact.program().executables[0]->modules)
    objects.emplace_back(kernel->code.begin(), kernel->code.end());
  write(output, isModule ? cpu::linkWasmModule(objects, {"model_plan", "model_run", "model_signature"})
                         : cpu::archiveOf(objects));
  write(companion, std::string(kMark) + (isModule ? kLoaderSource : headerOf(artifact, name)));
}

}  // namespace planish
