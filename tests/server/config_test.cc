#include <fstream>
#include <set>

#include "server/core/address.h"
#include "server/loading/models_file.h"
#include "tests/support/status.h"

namespace bevserve {
namespace {

absl::StatusOr<std::vector<Model>> FromPreset(const std::string& keys) {
  return ParseModels("models: [{name: mine, preset: bevdet-r50, " + keys + "}]");
}

TEST(ModelsFileTest, AnEntryOverridesOnlyWhatItNames) {
  const Model model = Must(FromPreset("axes: xy, grid: {x_range: [-14.4, 36.8, 0.2]}")).at(0);
  EXPECT_EQ(model.view.grid.rows(), 256);
  EXPECT_EQ(model.view.grid.columns(), 128);
  EXPECT_EQ(model.view.depths.size(), 59);
}

TEST(ModelsFileTest, TheHashFollowsEverySettingButNotTheName) {
  std::set<std::string> hashes{Must(FromPreset("stride: 16")).at(0).hash};
  EXPECT_EQ(*hashes.begin(), Must(Presets()).at(0).hash);
  for (const char* keys :
       {"input_size: [256, 720]", "fit: cover", "resize_scale: 0.5", "bottom_margin: 0.1",
        "colour_order: rgb", "encoder: colour", "stride: 8", "depth: [1, 59, 1]",
        "depth_spacing: log", "depth_along: ray", "grid: {x_range: [0, 1, 1]}",
        "grid: {y_range: [0, 1, 1]}", "grid: {z_range: [0, 1, 1]}", "axes: xy", "rounding: floor",
        "splat: bilinear", "depth_threshold: 0", "depth_threshold: 0.001"}) {
    EXPECT_TRUE(hashes.insert(Must(FromPreset(keys)).at(0).hash).second) << keys;
  }
}

// Clients store hashes, so this one must not change between releases.
TEST(ModelsFileTest, HashesAreStable) {
  EXPECT_EQ(Must(Presets()).at(0).hash,
            "8026a747a2e8fbda87cd588993613f41f897b47267869c62e8d74b76573f0c1a");
  EXPECT_EQ(Must(FromPreset("fixed_rig: true, splat: nearest, depth_threshold: null")).at(0).hash,
            Must(Presets()).at(0).hash);
}

TEST(ModelsFileTest, EachNetworkHasAnEngineCacheNamedAfterItsHash) {
  const std::string path = testing::TempDir() + "engine_cache_test.onnx";
  std::ofstream(path) << "abc";
  const auto models = FromPreset("colour_order: rgb, encoder: {path: '" + path +
                                 "', provider: tensorrt, engine_cache: /engines}");
  std::filesystem::remove(path);
  // The SHA-256 of "abc", from FIPS 180-2.
  EXPECT_EQ(Must(models).at(0).settings.encoder_network.engine_cache,
            "/engines/ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(ModelsFileTest, NamesANoBreakSpace) {
  EXPECT_THAT(FromPreset("stride:\u00A08"), IsRefused("no-break space"));
}

TEST(ModelsFileTest, ReadsAFileSavedOnWindowsInAnyCase) {
  const auto models =
      Must(ParseModels("\xEF\xBB\xBF---\r\nModels:\r\n  - Name: Mine\r\n    PRESET: BEVDet-R50\r\n "
                       "   Axes: YX\r\n"));
  EXPECT_EQ(models.at(0).name, "Mine");
  EXPECT_EQ(models.at(0).hash, Must(Presets()).at(0).hash);
}

TEST(ModelsFileTest, AnErrorNamesTheModelAndTheKey) {
  EXPECT_THAT(FromPreset("grid: {x_range: [-14.4, 36.8, 0.399]}"),
              IsRefused("models[0] (mine): grid.x_range"));
  EXPECT_THAT(FromPreset("strid: 8"),
              IsRefused("unknown key \"strid\" on line 1; did you mean \"stride\"?"));
  EXPECT_THAT(FromPreset("color_order: rgb"), IsRefused("did you mean \"colour_order\"?"));
  EXPECT_THAT(FromPreset("grid: {yrange: [0, 1, 1]}"), IsRefused("did you mean \"y_range\"?"));
  EXPECT_THAT(FromPreset("zzz: 1"), IsRefused("on line 1; the keys are"));
  EXPECT_THAT(FromPreset("stride: 8, Stride: 4"), IsRefused("stride is given again"));
  EXPECT_THAT(FromPreset("stride: 8.5"), IsRefused("stride: got \"8.5\""));
  EXPECT_THAT(FromPreset("stride: 0"), IsRefused("stride: 0"));
  EXPECT_THAT(FromPreset("stride: [8]"), IsRefused("stride: got a list"));
  EXPECT_THAT(FromPreset("encoder: colour, stride: 7"), IsRefused("must divide"));
  EXPECT_THAT(FromPreset("encoder: a.onnx"), IsRefused("{path: FILE}"));
  EXPECT_THAT(FromPreset("encoder: {path: a.onnx}"),
              IsRefused("encoder: path: cannot read a.onnx"));
  EXPECT_THAT(FromPreset("encoder: {path: a, batch: [6, 0]}"), IsRefused("batch: item 1: 0"));
  EXPECT_THAT(FromPreset("encoder: {path: a, inputs: [{name: b}]}"), IsRefused("shape is missing"));
  EXPECT_THAT(FromPreset("head: {path: a, depth: logits}"),
              IsRefused("head: unknown key \"depth\""));
  EXPECT_THAT(FromPreset("deviation: [1, 0, 1]"), IsRefused("deviation"));
  EXPECT_THAT(FromPreset("depth: [1, 60]"), IsRefused("depth: got a list of 2"));
  EXPECT_THAT(FromPreset("splat: cubic"), IsRefused("give nearest or bilinear"));
  EXPECT_THAT(FromPreset("depth_threshold: 5"),
              IsRefused("depth_threshold: 5 must be from 0 to 1"));
  EXPECT_THAT(FromPreset("axes: zy"), IsRefused("give yx or xy"));
  EXPECT_THAT(ParseModels("models: [{name: a, stride: 8}]"), IsRefused("input_size is missing"));
  EXPECT_THAT(ParseModels("models: [{name: a, preset: b}]"), IsRefused("is not among bevdet-r50"));
  EXPECT_THAT(ParseModels("models: [{name: 'a b', preset: lss}]"), IsRefused("name: \"a b\""));
  EXPECT_THAT(ParseModels("models: [{name: a, preset: lss}, {name: a, preset: lss}]"),
              IsRefused("models[1] (a): name"));
}

TEST(ModelsFileTest, SaysWhyAFileIsNotAListOfModels) {
  EXPECT_THAT(ParseModels(""), IsRefused("0 YAML documents"));
  EXPECT_THAT(ParseModels("models: []\n---\nmodels: []"), IsRefused("2 YAML documents"));
  EXPECT_THAT(ParseModels("models: []"), IsRefused("at least one"));
  EXPECT_THAT(ParseModels("models:\n  - {name: a"), IsRefused("not valid YAML"));
  EXPECT_THAT(ReadModelsFile("no/such.yaml"),
              FailsWith(absl::StatusCode::kNotFound, "no/such.yaml"));
  EXPECT_THAT(ReadModelsFile(".").status().message(), testing::HasSubstr("directory"));
}

TEST(AddressTest, NeedsAHostAndAPort) {
  EXPECT_THAT(Must(ParseAddress("[::1]:80")), testing::FieldsAre("[::1]", 80));
  for (const char* text : {"50051", ":50051", "localhost:", "localhost:65536"}) {
    EXPECT_THAT(ParseAddress(text), IsRefused("HOST:PORT"));
  }
}

TEST(AddressTest, AnOpenPortNeedsTlsAndAWayToKnowItsCallers) {
  const auto warning = [](const char* host, const AccessOptions& access) {
    return Exposure({host, 1}, access).value_or("none");
  };
  EXPECT_EQ(warning("127.0.0.1", {}), "none");
  EXPECT_THAT(warning("0.0.0.0", {}), testing::HasSubstr("0.0.0.0:1 without TLS or tokens"));
  EXPECT_THAT(warning("0.0.0.0", {.tokens = "t"}), testing::HasSubstr("in the clear"));
  EXPECT_THAT(warning("0.0.0.0", {.certificate = "c"}), testing::HasSubstr("without tokens"));
  EXPECT_EQ(warning("0.0.0.0", {.certificate = "c", .tokens = "t"}), "none");
  EXPECT_EQ(warning("0.0.0.0", {.certificate = "c", .client_authority = "a"}), "none");
}

TEST(AddressTest, KnowsLoopback) {
  for (const char* host : {"127.0.0.1", "127.8.0.2", "localhost", "[::1]"})
    EXPECT_TRUE(Address{host}.IsLoopback()) << host;
  for (const char* host : {"0.0.0.0", "[::]", "127.example", "10.0.0.127"})
    EXPECT_FALSE(Address{host}.IsLoopback()) << host;
}

}  // namespace
}  // namespace bevserve
