#include "targets/spirv/tools.h"

#include <spirv-tools/libspirv.hpp>
#include <spirv_cross/spirv_msl.hpp>

#include "planish/error.h"

namespace planish::spirv {

void validate(const Words& module, bool isForOpenCl) {
  spvtools::SpirvTools tools(isForOpenCl ? SPV_ENV_OPENCL_2_1 : SPV_ENV_VULKAN_1_2);
  std::string problems;
  tools.SetMessageConsumer(
      [&](spv_message_level_t, const char*, const spv_position_t&, const char* text) { problems += text; });
  if (!tools.Validate(module)) fail("internal error: a kernel is not valid SPIR-V: ", problems);
}

std::string metalSourceOf(const Words& module, const std::string& symbol) try {
  spirv_cross::CompilerMSL compiler(module);
  spirv_cross::CompilerMSL::Options options;
  // The first with addresses of buffers.
  options.set_msl_version(3);
  compiler.set_msl_options(options);
  compiler.set_entry_point(symbol, spv::ExecutionModelGLCompute);
  return compiler.compile();
} catch (const spirv_cross::CompilerError& error) {
  fail("cannot translate ", symbol, " for Metal: ", error.what());
}

}  // namespace planish::spirv
