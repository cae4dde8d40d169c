// Reads an artifact's description behind a right checksum, and works out its sizes. Its code never runs.
#include <algorithm>

#include "fuzzing.h"
#include "planish/inspect.h"
#include "runtime/artifact_layout.h"

void planish::readInput(std::string_view input) {
  const File file = File::anonymous("artifact");
  if (startsAsArtifact(std::as_bytes(std::span(input)))) {
    inspect(pathWith(file, input));
    return;
  }
  ArtifactHeader header{.weightBytes = 1 << 20,
                        .descriptionBytes = input.size(),
                        .descriptionChecksum = checksum(std::as_bytes(std::span(input)))};
  header.headerChecksum = header.computeChecksum();
  file.writeAt(kWeightsOffset + header.weightBytes, std::as_bytes(std::span(input)));
  const std::filesystem::path path = pathWith(file, {reinterpret_cast<const char*>(&header), sizeof header});
  std::vector<Shape> shapes;
  for (const TensorSpec& spec : inspect(path).inputs)
    std::ranges::replace(shapes.emplace_back(spec.shape), -1, 3);
  plannedMemory(path, shapes);
}
