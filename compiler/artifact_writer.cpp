#include "compiler/artifact_writer.h"

#include "runtime/artifact_layout.h"

namespace planish {

format::Constant ArtifactWriter::addConstant(size_t bytes,
                                             const std::function<void(std::span<std::byte>)>& fill) {
  // Filling a mapping of the file instead would turn a full disk into SIGBUS.
  const Pages memory(bytes);
  fill(memory.bytes());
  const uint64_t offset = weightBytes_.fetch_add(alignedBufferBytes(bytes));
  file_.writeAt(kWeightsOffset + offset, memory.bytes());
  return {offset, bytes};
}

void ArtifactWriter::finish(const format::ProgramT& program) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(format::Program::Pack(builder, &program));
  const auto description = std::as_bytes(std::span(builder.GetBufferPointer(), builder.GetSize()));

  ArtifactHeader header{.weightBytes = weightBytes_ + kWeightsSlack,
                        .descriptionBytes = description.size(),
                        .descriptionChecksum = checksum(description)};
  file_.writeAt(kWeightsOffset + header.weightBytes, description);

  const MappedFile written(file_);
  header.weightsChecksum = chunkedChecksum(written.bytes().subspan(kWeightsOffset, header.weightBytes),
                                           [&](std::span<const std::byte> chunk) { written.release(chunk); });
  header.headerChecksum = header.computeChecksum();
  file_.writeAt(0, std::as_bytes(std::span(&header, 1)));
}

std::shared_ptr<const Artifact> writtenInMemory(const std::string& name,
                                                const std::function<void(ArtifactWriter&)>& write) {
  const File file = File::anonymous(name);
  ArtifactWriter writer(file);
  write(writer);
  return std::make_shared<const Artifact>(MappedFile(file));
}

}  // namespace planish
