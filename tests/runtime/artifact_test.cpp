// Reading, refusing and saving .pln files.
#include <fstream>

#include "planish/inspect.h"
#include "runtime/artifact_layout.h"
#include "runtime/os.h"
#include "sample.h"

namespace planish {
namespace {

namespace fs = std::filesystem;
using format::ProgramT;
using testing::AllOf;
using testing::HasSubstr;

struct ArtifactTest : SampleTest {
  void overwrite(const std::string& bytes) const { std::ofstream(path, std::ios::binary) << bytes; }
  std::string loadError() const {
    return errorOf([&] { load(path); });
  }
};

TEST_F(ArtifactTest, DescribesItself) {
  const ArtifactInfo info = inspect(path);
  ASSERT_EQ(info.inputs.size(), 2U);
  EXPECT_EQ(info.inputs[0].typeText(), "float32 [n, 4]");
  EXPECT_EQ(info.outputs.at(0).shape, (Shape{-1, 4}));
  EXPECT_EQ(info.weightBytes, 16);
  EXPECT_EQ(info.targets.at(0).kernels.at(1).symbol, "gatherRows");
  EXPECT_EQ(plannedMemory(path, std::vector<Shape>{{10, 4}, {10}}).at(0).arenaBytes, 160);
}

TEST_F(ArtifactTest, NamesWhatIsNotAnArtifact) {
  EXPECT_THAT(errorOf([&] { load(folder / "absent.pln"); }), HasSubstr("absent.pln': No such file"));
  EXPECT_THAT(errorOf([&] { load(folder); }), HasSubstr("it is a directory"));
  overwrite("");
  EXPECT_THAT(loadError(), HasSubstr("it is empty"));
  overwrite("some text");
  EXPECT_THAT(loadError(), HasSubstr("not a planish artifact"));
}

TEST_F(ArtifactTest, RefusesAFileCutAnywhere) {
  const std::string whole = readFile(path);
  for (size_t length = 1; length < whole.size(); length += 1 + length / 4) {
    overwrite(whole.substr(0, length));
    EXPECT_THAT(loadError(), AllOf(HasSubstr(path), HasSubstr("cut short"))) << length;
  }
  overwrite(whole + "\n");
  EXPECT_THAT(loadError(), HasSubstr("stray bytes"));
}

TEST_F(ArtifactTest, RefusesAFileDamagedAnywhere) {
  const std::string whole = readFile(path);
  for (size_t at = kArtifactMagic.size(); at < whole.size(); at += 1 + at / 16) {
    std::string damaged = whole;
    damaged[at] ^= 4;
    overwrite(damaged);
    EXPECT_THAT(loadError(), HasSubstr("damaged")) << at;
  }
}

TEST_F(ArtifactTest, LeavesTheWeightsUncheckedOnRequest) {
  std::string damaged = readFile(path);
  damaged[kWeightsOffset] ^= 1;
  overwrite(damaged);
  EXPECT_THAT(loadError(), HasSubstr("its weights are damaged"));
  EXPECT_NO_THROW(load(path, {.verifyWeights = false}));
}

TEST_F(ArtifactTest, RefusesReferencesToWhatIsNotThere) {
  const std::vector<std::function<void(ProgramT&)>> changes{
      [](ProgramT& program) { program.sizes[4] = {4, 0, format::SizeKind::Add}; },
      [](ProgramT& program) { program.sizes[0] = {0, 2, format::SizeKind::Symbol}; },
      [](ProgramT& program) { program.outputs[0]->dtype = 8; },
      [](ProgramT& program) { program.constants[0] = {0, 4096}; },
      [](ProgramT& program) { program.executables[0]->routines[0]->steps[0]->kernel = 2; },
      [](ProgramT& program) {
        program.executables[0]->routines[0]->steps[0]->buffers[0] = {3, format::Space::Argument};
      },
      [](ProgramT& program) { program.blocks[0]->arguments[0] = {0, 0, 0, format::Role::Read}; },
      [](ProgramT& program) { program.blocks[0]->slots.push_back(0); },
      [](ProgramT& program) { program.blocks.clear(); },
  };
  for (const auto& change : changes) {
    write(change);
    EXPECT_THAT(loadError(), HasSubstr("malformed"));
  }
}

TEST_F(ArtifactTest, RefusesAnotherKernelAbi) {
  write([](ProgramT& program) { ++program.kernel_abi; });
  EXPECT_THAT(loadError(), HasSubstr("Compile the model again"));
}

TEST_F(ArtifactTest, TakesTheFirstTargetThatTheDeviceCanRun) {
  const auto demandTooMuch = [](ProgramT& program) {
    program.executables[0]->target = "cpu:future";
    program.executables[0]->features = {"sse2", "avx4096"};
  };
  write(demandTooMuch);
  EXPECT_THAT(loadError(), HasSubstr("'cpu:future' needs avx4096, which this processor lacks"));

  write([&](ProgramT& program) {
    program.executables.push_back(std::make_unique<format::ExecutableT>(*program.executables[0]));
    demandTooMuch(program);
  });
  EXPECT_EQ(load(path).target(), "cpu");
}

TEST_F(ArtifactTest, NamesAnAbsentDeviceAndTheAlternatives) {
  EXPECT_THAT(errorOf([&] { load(path, {.device = Device::parse("cuda:99")}); }),
              AllOf(HasSubstr("device 'cuda:99' is not available"), HasSubstr("Available here: cpu")));
  for (const char* name : {"gpu", "cuda:", "cuda:-1", "cuda:1x", ""})
    EXPECT_THAT(errorOf([&] { Device::parse(name); }), HasSubstr("unknown device")) << name;
}

TEST_F(ArtifactTest, SavesOverTheFileThatItRunsFrom) {
  const std::string before = readFile(path);
  const Program program = load(path);
  program.save(path);
  EXPECT_EQ(readFile(path), before);
  EXPECT_EQ(floatsOf(program.run(sampleFeeds(3))[0]), sampleResult(3));
}

TEST_F(ArtifactTest, AnUnfinishedReplacementLeavesNoTrace) {
  const std::string before = readFile(path);
  ReplacementFile(path).file().writeAt(0, std::as_bytes(std::span("half")));
  EXPECT_EQ(readFile(path), before);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST_F(ArtifactTest, AReplacementIsNoMoreOpenThanTheOriginal) {
  const fs::perms secret = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(path, secret);
  load(path).save(path);
  EXPECT_EQ(fs::status(path).permissions(), secret);
}

TEST_F(ArtifactTest, NeverSavesOverAModelOrItsWeights) {
  const Program program = load(path);
  for (const char* name : {"m.onnx", "m.onnx.data", "m.onnx_data"}) {
    std::ofstream(folder / name) << "precious";
    EXPECT_THAT(errorOf([&] { program.save(folder / name); }), HasSubstr("part of an ONNX model"));
    EXPECT_EQ(readFile(folder / name), "precious");
  }
  program.save(folder / "m.onnx.compiled");
  EXPECT_NO_THROW(program.save(folder / "m.onnx.compiled"));
}

TEST_F(ArtifactTest, SavesThroughALinkButNotOverAFolder) {
  std::ofstream(folder / "real") << "old";
  fs::create_symlink("real", folder / "link");
  load(path).save(folder / "link");
  EXPECT_EQ(readFile(folder / "real"), readFile(path));
  EXPECT_THAT(errorOf([&] { load(path).save(folder); }), HasSubstr("not a regular file"));
}

}  // namespace
}  // namespace planish
