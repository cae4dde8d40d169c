// The planish tool's command line. It exits with 1 when a command fails, and with 2 when it is misused.
#include <CLI/CLI.hpp>
#include <iostream>

#include "commands.h"
#include "planish/error.h"
#include "planish/printable.h"

namespace planish::tool {
namespace {

void addCompileOptions(CLI::App& command, Request& request) {
  command
      .add_option("--target", request.targets,
                  "cpu, cpu:x86-64, cpu:aarch64, cpu:avx2, wasm, cuda, cuda:sm_NN, vulkan, opencl or metal; "
                  "may be repeated")
      ->type_name("TARGET")
      ->delimiter(',')
      ->allow_extra_args(false);
  command.add_option("--precision", request.precision, "f32 (the default), tf32, bf16 or f16")
      ->type_name("P");
  command
      .add_option("--max-instruction-set", request.maxInstructionSet,
                  "The best that the target cpu may use, such as avx2")
      ->type_name("NAME");
  command.add_flag("--no-subgroups", request.noSubgroups, "Use no subgroup operations on a GPU");
  command.add_flag("--no-tensor-cores", request.noTensorCores, "Use no matrix instructions on a GPU");
  command.add_flag("--tune", request.tune,
                   "Time several schedules on this machine's GPU, and keep the fastest");
  command.add_option("--dump", request.dump, "Write the IR after each stage, and each kernel's code")
      ->type_name("DIR");
}

void addShapeOption(CLI::App& command, Request& request, const char* help) {
  command.add_option("--shape", request.shapes, help)->type_name("NAME=1x128")->allow_extra_args(false);
}

void addRunOptions(CLI::App& command, Request& request) {
  command.add_option("file", request.file, "A .pln file, or an .onnx file to compile first")
      ->type_name("FILE")
      ->required();
  command
      .add_option("-i,--input", request.inputs,
                  "An input's value, or a .npz file of several; may be repeated")
      ->type_name("NAME=FILE.npy")
      ->allow_extra_args(false);
  command.add_option("--device", request.device, "Such as cpu, cuda:1 or auto")->type_name("DEVICE");
  command
      .add_option("--order", request.order, "The devices for auto and for a fallback, the preferred first")
      ->type_name("DEVICE,...")
      ->delimiter(',')
      ->allow_extra_args(false);
  command.add_option("--preset", request.preset, "For auto: fastest, prefer_gpu, low_power or in_order")
      ->type_name("NAME");
  command.add_flag("--allow-fallback", request.allowFallback,
                   "Take another device if this one cannot run the model");
  command
      .add_option("--memory-limit", request.memoryLimit, "The most to hold on each device, such as 512MiB")
      ->transform(CLI::AsSizeValue(true))
      ->type_name("SIZE");
  command.add_flag("--no-cache", request.noCache, "Compile an .onnx file even if it is in the cache");
  command.add_option("--threads", request.threads, "CPU threads; by default one for each usable core")
      ->type_name("N");
  addCompileOptions(command, request);
}

void addCommands(CLI::App& app, Request& request) {
  const auto add = [&](const char* name, const char* help, void (*action)(const Request&)) -> CLI::App& {
    CLI::App& command = *app.add_subcommand(name, help)->callback([&request, action] { action(request); });
    command.add_flag("--json", request.json, "Print the result as JSON");
    return command;
  };

  CLI::App& compile = add("compile", "Compile an ONNX model into a .pln file", compileCommand);
  compile.add_option("model", request.file, "An .onnx file")->type_name("FILE")->required();
  compile
      .add_option("-o,--output", request.output,
                  "By default the model's path, ending in .pln. A .a file is a static library")
      ->type_name("FILE");
  addShapeOption(compile, request, "Fix an input's shape; a ? stays dynamic");
  addCompileOptions(compile, request);
  compile.add_option("--only", request.outputs, "Compute only this output; may be repeated")
      ->type_name("OUTPUT")
      ->allow_extra_args(false);
  compile
      .add_option("--state", request.state, "Keep an output as the next run's input; a * matches any text")
      ->type_name("INPUT=OUTPUT")
      ->allow_extra_args(false);
  compile
      .add_option("--last-position-only", request.lastPositionOnly,
                  "Compute only the last position of an output")
      ->type_name("OUTPUT")
      ->allow_extra_args(false);

  CLI::App& run = add("run", "Run a model once and summarise its outputs", runCommand);
  addRunOptions(run, request);
  run.add_option("-o,--output", request.output, "Write each output here, as NAME.npy")->type_name("DIR");

  CLI::App& bench = add("bench", "Time a model and each of its kernels", benchCommand);
  addRunOptions(bench, request);
  addShapeOption(bench, request, "The shape of an input that is made up; other dynamic sizes are 1");
  bench.add_option("--runs", request.runs, "How many runs to take the median of")
      ->type_name("N")
      ->capture_default_str();
  bench.add_flag("--steps", request.eachStep, "List every step, rather than each kernel's total");

  CLI::App& verify =
      add("verify", "Compare a model's optimised program with its unfused one on the CPU", verifyCommand);
  addRunOptions(verify, request);
  verify.get_option("file")->description("An .onnx file");
  addShapeOption(verify, request, "The shape of an input that is made up; other dynamic sizes are 1");
  verify.add_option("--expect", request.expected, "An output's saved value, or a .npz file of several")
      ->type_name("NAME=FILE.npy")
      ->allow_extra_args(false);
  verify.add_option("--tolerance", request.tolerance, "In relative norm; by default 1e-4 for float32")
      ->type_name("X");

  CLI::App& inspect =
      add("inspect", "Show a .pln file's signature, targets, kernels and memory", inspectCommand);
  inspect.add_option("artifact", request.file, "A .pln file, or an .onnx file to check without compiling")
      ->type_name("FILE")
      ->required();
  addShapeOption(inspect, request, "The shape to plan memory for; other dynamic sizes are 1");

  add("devices", "Show what this machine's devices can do", devicesCommand)
      .add_option("device", request.device, "Only this one")
      ->type_name("DEVICE");
}

}  // namespace
}  // namespace planish::tool

int main(int argc, char** argv) {
  CLI::App app("Compiles ONNX models to CPU and GPU code, and runs them.", "planish");
  planish::tool::Request request;
  try {
    app.set_version_flag("--version", "planish " PLANISH_VERSION);
    app.require_subcommand(0, 1);
    planish::tool::addCommands(app, request);
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) {
      std::cerr << app.help();
      return 2;
    }
    if (!std::cout.flush()) planish::fail("cannot write to standard output");
    return 0;
  } catch (const CLI::Success& answered) {
    return app.exit(answered);
  } catch (const CLI::ParseError& error) {
    std::cerr << "error: " << error.what() << " (see --help)\n";
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "error: " << planish::printable(error.what()) << '\n';
    return 1;
  }
}
