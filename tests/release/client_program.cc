// client_program TARGET SAMPLE GRID: a program that uses the manual's C++ calls.
//
// GRID is the .npy file of what the model `colour` makes of SAMPLE. Do not adapt this program to a
// change in the library: it stands for programs that their owners will not change.
#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <iostream>
#include <iterator>

#include "client/cpp/client.h"
#include "client/cpp/expand.h"
#include "client/cpp/npy.h"
#include "client/cpp/sample.h"
#include "client/cpp/shared_memory.h"
#include "client/cpp/tensor.h"
#include "kernels/status_macros.h"
#include "proto/transport.h"

namespace {

namespace client = bevserve::client;
namespace v1 = bevserve::v1;

absl::Status Expect(bool holds, std::string_view what) {
  return holds ? absl::OkStatus() : absl::InternalError(what);
}

absl::Status ExpectGrid(const v1::FrameResult& result, const client::Array& grid) {
  BEV_RETURN_IF_ERROR(client::StatusOf(result));
  BEV_ASSIGN_OR_RETURN(const std::vector<float> values, client::ToFloats(result.outputs(0)));
  const auto close = [](float a, float b) { return std::abs(a - b) < 1e-4; };
  return Expect(std::ranges::equal(values, grid.values, close), "the grid is not the release's");
}

absl::Status UseFiles(const std::filesystem::path& sample, const client::Array& grid) {
  BEV_ASSIGN_OR_RETURN(const v1::Tensor tensor,
                       client::MakeTensor("grid", grid.shape, grid.values, v1::DATA_TYPE_FP16));
  BEV_ASSIGN_OR_RETURN(const std::string file, client::FormatNpy(tensor));
  BEV_ASSIGN_OR_RETURN(const client::Array read, client::ParseNpy(file));
  BEV_ASSIGN_OR_RETURN(const int64_t count, client::CountElements(read.shape));
  BEV_RETURN_IF_ERROR(Expect(read.stored_as_fp16 && count == std::ssize(grid.values), ".npy"));
  BEV_ASSIGN_OR_RETURN(const std::filesystem::path path, client::NpyPath(sample, "grid"));
  return Expect(path == sample / "grid.npy", "NpyPath");
}

absl::Status UseCalls(const client::Client& server, const v1::Frame& frame,
                      const client::Array& grid) {
  v1::InferRequest request;
  request.set_model("colour");
  *request.add_frames() = frame;
  BEV_ASSIGN_OR_RETURN(const v1::InferResponse response, server.Infer(request));
  BEV_RETURN_IF_ERROR(ExpectGrid(response.results(0), grid));

  std::array<v1::OutputRequest, 1> outputs;
  outputs[0].set_name("grid");
  outputs[0].set_encoding(v1::ENCODING_SPARSE);
  BEV_ASSIGN_OR_RETURN(v1::FrameResult sparse, server.InferFrame("colour", frame, outputs));
  BEV_RETURN_IF_ERROR(client::Expand(sparse));
  BEV_RETURN_IF_ERROR(ExpectGrid(sparse, grid));
  return Expect(absl::IsNotFound(server.InferFrame("absent", frame, outputs[0]).status()),
                "an unknown model must be NOT_FOUND");
}

absl::Status UseStream(const client::Client& server, const v1::Frame& frame,
                       const client::Array& grid) {
  v1::StreamSettings settings;
  settings.set_model("colour");
  const std::unique_ptr<client::Stream> stream = server.OpenStream(settings);
  BEV_ASSIGN_OR_RETURN(const v1::FrameResult first, client::Exchange(*stream, frame));
  BEV_RETURN_IF_ERROR(ExpectGrid(first, grid));
  BEV_RETURN_IF_ERROR(Expect(stream->Write(frame), "Write"));
  stream->Close();
  BEV_ASSIGN_OR_RETURN(const std::optional<v1::InferStreamResponse> second, stream->Read());
  return second ? ExpectGrid(second->result(), grid) : absl::InternalError("no second answer");
}

absl::Status UseSharedMemory(const client::Client& server, v1::Frame frame,
                             const client::Array& grid) {
  BEV_ASSIGN_OR_RETURN(const v1::ListModelsResponse listing, server.ListModels());
  BEV_ASSIGN_OR_RETURN(
      const client::SharedMemory memory,
      client::SharedMemory::Open(listing.capabilities().shared_memory_socket(), 1 << 20));
  BEV_RETURN_IF_ERROR(
      Expect(memory.bytes().size() == 1 << 20 && memory.Range(16, 32).size() == 32, "Range"));
  BEV_RETURN_IF_ERROR(memory.Adopt(frame));
  BEV_ASSIGN_OR_RETURN(v1::FrameResult result, server.InferFrame("colour", std::move(frame)));
  BEV_RETURN_IF_ERROR(memory.Resolve(result));
  return ExpectGrid(result, grid);
}

absl::Status Run(const std::string& target, const std::filesystem::path& sample,
                 const std::filesystem::path& grid_path) {
  // Designated initialisers, so that the fields must keep their order as well as their names.
  [[maybe_unused]] const client::TlsOptions tls{
      .authority = "", .certificate = "", .key = "", .server_name = ""};
  const client::Client server(target, {.timeout = std::chrono::seconds(60),
                                       .retries = 2,
                                       .tls = std::nullopt,
                                       .token = "",
                                       .token_file = ""});
  const client::SampleOptions options{.dtype = v1::DATA_TYPE_FP32,
                                      .prefer_images = true,
                                      .allow_missing_images = false,
                                      .extra_inputs = {}};
  BEV_ASSIGN_OR_RETURN(const v1::Frame frame, client::LoadSample(sample, options));
  std::ifstream stream(grid_path, std::ios::binary);
  const std::string file(std::istreambuf_iterator<char>(stream), {});
  BEV_ASSIGN_OR_RETURN(const client::Array grid, client::ParseNpy(file));
  BEV_RETURN_IF_ERROR(UseFiles(sample, grid));
  BEV_RETURN_IF_ERROR(UseCalls(server, frame, grid));
  BEV_RETURN_IF_ERROR(UseStream(server, frame, grid));
  return UseSharedMemory(server, frame, grid);
}

}  // namespace

int main(int argc, char** argv) {
  bevserve::KeepFreedMemory();
  const absl::Status status =
      argc == 4 ? Run(argv[1], argv[2], argv[3]) : absl::InvalidArgumentError("TARGET SAMPLE GRID");
  std::cout << status << '\n';
  return status.ok() ? 0 : 1;
}
