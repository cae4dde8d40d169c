#include "compiler/recording/safetensors.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "runtime/artifact_layout.h"
#include "runtime/os.h"

namespace planish {
namespace {

using nlohmann::json;

std::string typeName(DType dtype) {
  if (dtype == DType::boolean) return "BOOL";
  if (dtype == DType::bf16) return "BF16";
  if (isSmallType(dtype)) fail("a tensor of ", dtype, " cannot be saved");
  return toText(isFloat(dtype) ? "F" : isSignedInteger(dtype) ? "I" : "U", bitWidth(dtype));
}

Tensor tensorAt(const json& entry, std::span<const std::byte> data, const std::string& name,
                const Tensor& like) {
  const auto shape = entry.at("shape").get<Shape>();
  if (entry.at("dtype") != typeName(like.dtype()) || shape != like.shape())
    fail("'", name, "' is ", entry.at("dtype").get<std::string>(), " ", shapeText(shape), ", but must be ",
         typeName(like.dtype()), " ", shapeText(like.shape()));
  const auto [begin, end] = entry.at("data_offsets").get<std::array<uint64_t, 2>>();
  if (begin > end || end > data.size() || end - begin != like.bytes())
    fail("it lacks the bytes of '", name, "'");
  return Tensor::copyOf(Tensor::wrap(like.dtype(), shape, data.data() + begin).view());
}

}  // namespace

void writeSafetensors(const std::filesystem::path& path, const NamedTensors& tensors) {
  json header = json::object();
  uint64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    header[name] = {{"dtype", typeName(tensor.dtype())},
                    {"shape", tensor.shape()},
                    {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  std::string text = header.dump(-1, ' ', false, json::error_handler_t::replace);
  text.append(-text.size() % sizeof(uint64_t), ' ');
  const uint64_t length = text.size();

  refuseToReplaceModel(path);
  ReplacementFile replacement(path);
  offset = 0;
  const auto append = [&](const void* start, size_t bytes) {
    replacement.file().writeAt(std::exchange(offset, offset + bytes),
                               {static_cast<const std::byte*>(start), bytes});
  };
  append(&length, sizeof length);
  append(text.data(), text.size());
  for (const auto& [name, tensor] : tensors) append(tensor.data(), tensor.bytes());
  replacement.commit();
}

std::vector<Tensor> readSafetensors(const std::filesystem::path& path, const NamedTensors& expected) {
  const MappedFile file(path);
  try {
    uint64_t length = 0;
    if (file.bytes().size() < sizeof length) fail("it is not a safetensors file");
    std::memcpy(&length, file.bytes().data(), sizeof length);
    const std::span<const std::byte> rest = file.bytes().subspan(sizeof length);
    if (length > rest.size()) fail("it is cut short, or is not a safetensors file");
    json header = json::parse(std::string_view(reinterpret_cast<const char*>(rest.data()), length));
    std::vector<Tensor> tensors;
    for (const auto& [name, like] : expected) {
      if (!header.contains(name)) fail("it has no tensor '", name, "'");
      tensors.push_back(tensorAt(header[name], rest.subspan(length), name, like));
      header.erase(name);
    }
    header.erase("__metadata__");
    if (!header.empty()) fail("its tensor '", header.begin().key(), "' has no place here");
    return tensors;
  } catch (const std::exception& error) {
    fail("cannot load '", path.string(), "': ", error.what());
  }
}

}  // namespace planish
