#include "runtime/artifact.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/artifact_layout.h"
#include "runtime/artifact_validation.h"

namespace planish {
namespace {

template <class... Parts>
[[noreturn]] void refuse(const MappedFile& file, const Parts&... reason) {
  fail("cannot load '", file.name(), "': ", reason...);
}

ArtifactHeader readHeader(const MappedFile& file) {
  const std::span<const std::byte> bytes = file.bytes();
  if (bytes.empty()) refuse(file, "it is empty");
  if (std::memcmp(bytes.data(), kArtifactMagic.data(), std::min(bytes.size(), kArtifactMagic.size())) != 0)
    refuse(file, "it is not a planish artifact. Make one with 'planish compile'");
  ArtifactHeader header;
  if (bytes.size() < sizeof header) refuse(file, "it is cut short inside its header");
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.headerChecksum != header.computeChecksum()) refuse(file, "its header is damaged");
  if (header.version != kArtifactVersion)
    refuse(file, "it has format version ", header.version, ", and this runtime reads version ",
           kArtifactVersion, ". Compile the model again");

  uint64_t total = 0;
  if (header.descriptionBytes >= FLATBUFFERS_MAX_BUFFER_SIZE || header.weightBytes % kBufferAlignment != 0 ||
      header.weightBytes < kWeightsSlack ||
      __builtin_add_overflow(header.weightBytes, kWeightsOffset + header.descriptionBytes, &total))
    refuse(file, "its header is malformed");
  if (bytes.size() < total)
    refuse(file, "it is cut short: it has ", bytes.size(), " of its ", total, " bytes");
  if (bytes.size() > total) refuse(file, "it has ", bytes.size() - total, " stray bytes at its end");
  return header;
}

std::vector<TensorSpec> specsOf(const std::vector<std::unique_ptr<format::TensorT>>& tensors,
                                const format::ProgramT& program) {
  std::vector<TensorSpec> specs;
  for (const auto& tensor : tensors) {
    Shape shape;
    for (const uint32_t slot : tensor->shape) {
      const format::Size& size = program.sizes[slot];
      shape.push_back(size.kind() == format::SizeKind::Constant ? size.a() : -1);
    }
    specs.push_back({tensor->name, static_cast<DType>(tensor->dtype), std::move(shape), tensor->axis_names});
  }
  return specs;
}

}  // namespace

Artifact::Artifact(MappedFile file) : file_(std::move(file)) {
  const ArtifactHeader header = readHeader(file_);
  weights_ = file_.bytes().subspan(kWeightsOffset, header.weightBytes);
  weightsChecksum_ = header.weightsChecksum;

  const std::span<const std::byte> description = file_.bytes().last(header.descriptionBytes);
  if (checksum(description) != header.descriptionChecksum) refuse(file_, "its description is damaged");
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(description.data()), description.size(),
                                 /*max_depth=*/64, /*max_tables=*/description.size());
  if (!format::VerifyProgramBuffer(verifier)) refuse(file_, "its description is malformed");
  format::GetProgram(description.data())->UnPackTo(&program_);

  if (program_.kernel_abi != kKernelAbiVersion)
    refuse(file_, "it has kernel ABI ", program_.kernel_abi, ", and this runtime calls ABI ",
           kKernelAbiVersion, ". Compile the model again");
  try {
    validate(program_, weights_.size() - kWeightsSlack);
  } catch (const Error& error) {
    refuse(file_, "its description is malformed: ", error.what());
  }
  inputs_ = specsOf(program_.inputs, program_);
  outputs_ = specsOf(program_.outputs, program_);
}

void Artifact::verifyWeights() const {
  if (chunkedChecksum(weights_) != weightsChecksum_) refuse(file_, "its weights are damaged");
}

}  // namespace planish
