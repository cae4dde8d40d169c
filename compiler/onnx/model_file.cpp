#include "compiler/onnx/model_file.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>

#include "ir/known_elements.h"

namespace planish::importer {
namespace {

namespace io = google::protobuf::io;
using Wire = google::protobuf::internal::WireFormatLite;

struct ByteRange {
  uint64_t offset;
  uint64_t length;
};

// The fields that lead from a model to the bytes of its tensors.
enum class Message : uint8_t { model, function, graph, node, attribute, tensor, rawData, externalData };
struct Nesting {
  Message outer;
  int field;
  Message inner;
};
constexpr auto kNestings = std::to_array<Nesting>({
    {Message::model, onnx::ModelProto::kGraphFieldNumber, Message::graph},
    {Message::model, onnx::ModelProto::kFunctionsFieldNumber, Message::function},
    {Message::function, onnx::FunctionProto::kNodeFieldNumber, Message::node},
    {Message::function, onnx::FunctionProto::kAttributeProtoFieldNumber, Message::attribute},
    {Message::graph, onnx::GraphProto::kNodeFieldNumber, Message::node},
    {Message::graph, onnx::GraphProto::kInitializerFieldNumber, Message::tensor},
    {Message::node, onnx::NodeProto::kAttributeFieldNumber, Message::attribute},
    {Message::attribute, onnx::AttributeProto::kTFieldNumber, Message::tensor},
    {Message::attribute, onnx::AttributeProto::kGFieldNumber, Message::graph},
    {Message::tensor, onnx::TensorProto::kRawDataFieldNumber, Message::rawData},
    {Message::tensor, onnx::TensorProto::kExternalDataFieldNumber, Message::externalData},
});

// Copies a message with a ByteRange in place of each `raw_data`, which protobuf's parser would copy.
// Collects the locations of external data on the way.
bool copyWithoutData(io::CodedInputStream& in, Message message, std::string& copy,
                     std::set<std::string>& locations) {
  io::StringOutputStream sink(&copy);
  io::CodedOutputStream out(&sink);
  if (message == Message::rawData) {
    const ByteRange range{static_cast<uint64_t>(in.CurrentPosition()),
                          static_cast<uint64_t>(in.BytesUntilLimit())};
    out.WriteRaw(&range, sizeof range);
    return in.Skip(in.BytesUntilLimit());
  }
  while (const uint32_t tag = in.ReadTag()) {
    const auto* nesting = std::ranges::find_if(kNestings, [&](const Nesting& candidate) {
      return candidate.outer == message &&
             tag == Wire::MakeTag(candidate.field, Wire::WIRETYPE_LENGTH_DELIMITED);
    });
    if (nesting == kNestings.end()) {
      if (!Wire::SkipField(&in, tag, &out)) return false;
      continue;
    }
    int length = 0;
    if (!in.ReadVarintSizeAsInt(&length) || length > in.BytesUntilLimit()) return false;
    const auto [limit, depthLeft] = in.IncrementRecursionDepthAndPushLimit(length);
    std::string inner;
    if (depthLeft < 0 || !copyWithoutData(in, nesting->inner, inner, locations)) return false;
    if (onnx::StringStringEntryProto entry;
        nesting->inner == Message::externalData && entry.ParseFromString(inner) && entry.key() == "location")
      locations.insert(entry.value());
    in.PopLimit(limit);
    in.DecrementRecursionDepth();
    Wire::WriteBytes(nesting->field, inner, &out);
  }
  return in.ConsumedEntireMessage();
}

ir::ConstantData reference(const std::shared_ptr<const MappedFile>& file, ByteRange range) {
  return {file->bytes().subspan(range.offset, range.length), file,
          [file](std::span<const std::byte> part) { file->release(part); }};
}

// Narrow types are listed in wider fields, half-precision ones as their bits.
template <class Numbers>
ir::ConstantData packed(const Numbers& numbers, DType dtype) {
  const size_t width = byteWidth(dtype);
  std::vector<std::byte> bytes(numbers.size() * width);
  for (int i = 0; i < numbers.size(); ++i) std::memcpy(&bytes[i * width], &numbers[i], width);
  return ir::ConstantData::owning(std::move(bytes));
}

ir::ConstantData listedData(const onnx::TensorProto& tensor, DType dtype) {
  switch (dtype) {
    case DType::f32: return packed(tensor.float_data(), dtype);
    case DType::f64: return packed(tensor.double_data(), dtype);
    case DType::i64: return packed(tensor.int64_data(), dtype);
    case DType::u32:
    case DType::u64: return packed(tensor.uint64_data(), dtype);
    default: return packed(tensor.int32_data(), dtype);
  }
}

// A file leaves no gaps between elements of fewer than 8 bits. Weights stay so, unless they straddle bytes.
ir::Value packedConstant(ir::Graph& graph, DType dtype, const ir::Shape& shape, ir::ConstantData data) {
  const int bits = bitWidth(dtype);
  if (8 % bits != 0 || ir::isSmall(shape)) {
    std::vector<std::byte> codes(ir::product(shape).constantTerm());
    for (size_t bit = 0; bit < codes.size() * bits; ++bit)
      codes[bit / bits] |= (data.bytes[bit / 8] >> (bit % 8) & std::byte{1}) << (bit % bits);
    return ir::constant(graph, dtype, shape, ir::ConstantData::owning(std::move(codes)));
  }
  const ir::Shape length{std::ssize(data.bytes)};
  const ir::Value codes = unpacked(
      ir::constant(graph, DType::u8, length, std::move(data)), shape, isFloat(dtype) ? DType::u4 : dtype,
      [&](const ir::Coordinates& at) { return ir::linearize(at, shape) * bits; });
  if (!isFloat(dtype)) return codes;
  std::vector<std::byte> all;
  for (const int code : llvm::seq(1 << bits)) all.push_back(static_cast<std::byte>(code));
  return lookUp(ir::constant(graph, dtype, {1 << bits}, ir::ConstantData::owning(std::move(all))), codes);
}

// Empty for a location outside the model's folder. Only the text is checked, so that the file may be a link
// into another folder, as in a download cache.
std::filesystem::path relativePathOf(std::string location) {
  // Models saved on Windows have backslashes.
  std::ranges::replace(location, '\\', '/');
  std::filesystem::path relative = std::filesystem::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      llvm::is_contained(location, '\0'))
    relative.clear();
  return relative;
}

std::string subjectOf(const onnx::TensorProto& tensor) { return toText("tensor '", tensor.name(), "'"); }

}  // namespace

DType elementType(const ir::Graph& graph, int64_t number, const std::string& subject) {
  const int narrowed = static_cast<int>(std::clamp<int64_t>(number, -1, INT_MAX));
  if (const auto dtype = dtypeFromNumber(narrowed)) return *dtype;
  const std::string name = onnx::TensorProto::DataType_IsValid(narrowed)
                               ? llvm::StringRef(onnx::TensorProto::DataType_Name(narrowed)).lower()
                               : std::to_string(number);
  graph.fail(subject, " has the element type ", name, ", which is not supported");
}

ModelFile::ModelFile(const std::filesystem::path& path)
    : folder_(path.parent_path()), file_(std::make_shared<const MappedFile>(path)) {
  const std::span<const std::byte> bytes = file_->bytes();
  const auto refuse = [&](const char* reason) {
    fail("'", path.string(), "' is not an ONNX model: ", reason);
  };
  if (bytes.empty()) refuse("it is empty");
  if (bytes.size() >= INT_MAX) refuse("it is over 2 GiB, so its weights would have to be external data");
  const llvm::StringRef text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (text.starts_with("version https://git-lfs")) refuse("it is a Git LFS pointer. Run 'git lfs pull'");

  io::CodedInputStream in(text.bytes_begin(), static_cast<int>(text.size()));
  std::string structure;
  if (!copyWithoutData(in, Message::model, structure, locations_) || !model_.ParseFromString(structure))
    refuse("it is cut short, damaged or in another format");
  if (!model_.has_graph()) refuse("it has no graph");
  if (model_.opset_import().empty()) refuse("it names no opset, and may be cut short");
  file_->release(bytes);
}

std::vector<std::shared_ptr<const MappedFile>> ModelFile::files() const {
  std::vector all{file_};
  for (const std::string& location : locations_) {
    try {
      all.push_back(std::make_shared<const MappedFile>(folder_ / relativePathOf(location)));
    } catch (const Error&) {
      all.emplace_back();  // The import says so, if it needs the file.
    }
  }
  return all;
}

ir::Value ModelFile::constant(ir::Graph& graph, const onnx::TensorProto& tensor) {
  const DType dtype = elementType(graph, tensor.data_type(), subjectOf(tensor));
  const ir::Shape shape(tensor.dims().begin(), tensor.dims().end());
  const bool isListed = tensor.data_location() != onnx::TensorProto::EXTERNAL && !tensor.has_raw_data();
  // A list has one entry for each element of 6 bits.
  const int width = isListed && bitWidth(dtype) == 6 ? 8 : bitWidth(dtype);
  uint64_t bits = width;
  for (const int64_t size : tensor.dims()) {
    if (size < 0 || size > ir::kMaxSize) graph.fail(subjectOf(tensor), " has the shape ", ir::str(shape));
    bits = llvm::SaturatingMultiply<uint64_t>(bits, size);
  }
  const uint64_t bytes = llvm::divideCeil(bits, 8);
  ir::ConstantData data;
  if (tensor.data_location() == onnx::TensorProto::EXTERNAL) {
    data = externalData(graph, tensor, bytes);
  } else if (tensor.has_raw_data()) {
    ByteRange range{};
    assert(tensor.raw_data().size() == sizeof range);
    std::memcpy(&range, tensor.raw_data().data(), sizeof range);
    data = reference(file_, range);
  } else {
    data = listedData(tensor, dtype);
  }
  if (data.bytes.size() != bytes)
    graph.fail(subjectOf(tensor), " holds ", data.bytes.size(), " bytes, but ", dtype, ir::str(shape),
               " takes ", bytes);
  return (width < 8 ? packedConstant : ir::constant)(graph, dtype, shape, std::move(data));
}

ir::ConstantData ModelFile::externalData(ir::Graph& graph, const onnx::TensorProto& tensor, uint64_t bytes) {
  std::string location;
  ByteRange range{0, bytes};
  for (const auto& entry : tensor.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() != "offset" && entry.key() != "length") continue;
    if (llvm::StringRef(entry.value())
            .getAsInteger(10, entry.key() == "offset" ? range.offset : range.length))
      graph.fail(subjectOf(tensor), " has the external ", entry.key(), " '", entry.value(), "'");
  }
  const std::filesystem::path relative = relativePathOf(location);
  if (relative.empty())
    graph.fail(subjectOf(tensor), " keeps its data in '", location, "', which is outside the model's folder");

  std::shared_ptr<const MappedFile>& file = externalFiles_[relative];
  if (!file) file = std::make_shared<const MappedFile>(folder_ / relative);
  if (llvm::SaturatingAdd(range.offset, range.length) > file->bytes().size())
    graph.fail(subjectOf(tensor), " takes ", range.length, " bytes from offset ", range.offset, " of '",
               file->name(), "', which has only ", file->bytes().size());
  return reference(file, range);
}

}  // namespace planish::importer
