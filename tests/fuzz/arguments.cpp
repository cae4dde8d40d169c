// What the tool reads: a .npy file, a shape or a device's name, told apart by their look.
#include "fuzzing.h"
#include "inputs.h"
#include "npy.h"

void planish::readInput(std::string_view input) {
  if (input.starts_with('\x93')) {
    const File file = File::anonymous("array");
    tool::readNpy(pathWith(file, input));
  } else if (input.find('=') != std::string_view::npos) {
    tool::parseShapes({std::string(input)});
  } else if (const Device device = Device::parse(input); Device::parse(device.name()) != device) {
    std::abort();
  }
}
