#include "npy.h"

#include <minizip/unzip.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "planish/text.h"

namespace planish::tool {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kHeaderAlignment = 64;
constexpr size_t kMaxHeaderBytes = 1 << 16;

struct Header {
  DType dtype = DType::f32;
  Shape shape;
  bool bigEndian = false;
  bool columnMajor = false;
};

// "f4" for float32.
std::string typeCode(DType dtype) {
  const char kind = dtype == DType::bf16 || isSmallType(dtype) ? 'V'
                    : dtype == DType::boolean                  ? 'b'
                    : isFloat(dtype)                           ? 'f'
                    : isSignedInteger(dtype)                   ? 'i'
                                                               : 'u';
  return toText(kind, byteWidth(dtype));
}

// The header is a Python dictionary. This is its text after `key`, with no spaces and only single quotes.
std::istringstream valueOf(std::string dictionary, const char* key) {
  std::erase(dictionary, ' ');
  std::ranges::replace(dictionary, '"', '\'');
  const std::string label = toText("'", key, "':");
  const size_t start = dictionary.find(label);
  if (start == std::string::npos) fail("its header has no '", key, "'");
  return std::istringstream(dictionary.substr(start + label.size()));
}

Header parseHeader(const std::string& dictionary) {
  std::string code;
  std::istringstream type = valueOf(dictionary, "descr");
  if (type.get() != '\'') fail("it holds records, not numbers");
  Header header{.bigEndian = type.peek() == '>',
                .columnMajor = valueOf(dictionary, "fortran_order").get() == 'T'};
  if (std::string_view("<>|=").find(static_cast<char>(type.peek())) != std::string_view::npos) type.ignore();
  std::getline(type, code, '\'');
  if (code == "f1") code = "V1";  // float8_e5m2
  const auto* known =
      std::ranges::find(kDTypes, code, [](const DTypeInfo& entry) { return typeCode(entry.dtype); });
  if (known == kDTypes.end()) fail("its element type, '", code, "', is not supported");
  header.dtype = known->dtype;

  std::istringstream sizes = valueOf(dictionary, "shape");
  if (sizes.get() != '(') fail("its header has a malformed shape");
  while (sizes.peek() != ')') {
    if (!(sizes >> header.shape.emplace_back())) fail("its header has a malformed shape");
    if (sizes.peek() == ',') sizes.ignore();
  }
  return header;
}

void readExactly(std::istream& file, void* into, size_t bytes) {
  if (!file.read(static_cast<char*>(into), static_cast<std::streamsize>(bytes))) fail("it is cut short");
}

Header readHeader(std::istream& file) {
  std::string start(kMagic.size() + 2, '\0');
  file.read(start.data(), std::ssize(start));
  if (file.bad()) fail(std::strerror(errno));
  if (start.starts_with("PK")) fail("it is an archive of arrays: give it to --input without a name");
  if (!start.starts_with(kMagic)) fail("it is not a .npy file: make one with numpy.save");
  uint32_t length = 0;
  readExactly(file, &length, start[kMagic.size()] == 1 ? 2 : 4);
  if (length > kMaxHeaderBytes) fail("its header is malformed");
  std::string dictionary(length, '\0');
  readExactly(file, dictionary.data(), length);
  return parseHeader(dictionary);
}

Tensor readTensor(std::istream& file) {
  const Header header = readHeader(file);
  Tensor stored(header.dtype, header.shape);
  readExactly(file, stored.data(), stored.bytes());
  if (header.bigEndian) {
    auto* element = static_cast<std::byte*>(stored.data());
    const int width = byteWidth(header.dtype);
    for (size_t left = stored.elementCount(); left > 0; --left, element += width)
      std::reverse(element, element + width);
  }
  if (!header.columnMajor) return stored;
  Shape strides(header.shape.size(), 1);
  for (size_t axis = 1; axis < strides.size(); ++axis)
    strides[axis] = strides[axis - 1] * header.shape[axis - 1];
  return Tensor::fromStrided(stored.view(), strides, std::make_shared<Tensor>(stored));
}

}  // namespace

Tensor readNpy(const std::filesystem::path& path) try {
  std::ifstream file(path, std::ios::binary);
  if (!file) fail(std::strerror(errno));
  return readTensor(file);
} catch (const Error& error) {
  fail("cannot read '", path.string(), "': ", error.what());
}

std::map<std::string, Tensor> readNpz(const std::filesystem::path& path) try {
  if (!std::ifstream(path)) fail(std::strerror(errno));
  const std::unique_ptr<void, int (*)(unzFile)> archive(unzOpen64(path.c_str()), unzClose);
  if (!archive) fail("it is not a whole .npz file. A .npy file needs a name, as in --input x=x.npy");
  std::map<std::string, Tensor> tensors;
  for (int status = unzGoToFirstFile(archive.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(archive.get())) {
    std::vector<char> buffer(UINT16_MAX + 1);
    if (status != UNZ_OK || unzOpenCurrentFile(archive.get()) != UNZ_OK ||
        unzGetCurrentFileInfo64(archive.get(), nullptr, buffer.data(), buffer.size(), nullptr, 0, nullptr,
                                0) != UNZ_OK)
      fail("it is damaged");
    std::string name = buffer.data();
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    std::stringstream bytes;
    while ((status = unzReadCurrentFile(archive.get(), buffer.data(), buffer.size())) > 0)
      bytes.write(buffer.data(), status);
    if (status < 0 || unzCloseCurrentFile(archive.get()) != UNZ_OK) fail("its array '", name, "' is damaged");
    try {
      tensors[name] = readTensor(bytes);
    } catch (const Error& error) {
      fail("its array '", name, "': ", error.what());
    }
  }
  return tensors;
} catch (const Error& error) {
  fail("cannot read '", path.string(), "': ", error.what());
}

void writeNpy(const std::filesystem::path& path, const Tensor& tensor) {
  std::string dictionary =
      toText("{'descr': '<", typeCode(tensor.dtype()), "', 'fortran_order': False, 'shape': (",
             joined(tensor.shape()), tensor.shape().size() == 1 ? "," : "", "), }");
  // The magic, two bytes of version and two of length come before the dictionary, and a newline after it.
  dictionary.append(-(kMagic.size() + 4 + dictionary.size() + 1) % kHeaderAlignment, ' ');
  dictionary += '\n';
  std::ofstream file(path, std::ios::binary);
  file << kMagic << '\1' << '\0' << static_cast<char>(dictionary.size())
       << static_cast<char>(dictionary.size() >> 8) << dictionary;
  file.write(static_cast<const char*>(tensor.data()), static_cast<std::streamsize>(tensor.bytes()));
  file.close();
  if (!file) fail("cannot write '", path.string(), "': ", std::strerror(errno));
}

}  // namespace planish::tool
