#include <CLI/CLI.hpp>
#include <exception>
#include <iostream>

#include "client/cli/commands.h"
#include "proto/transport.h"

namespace bevserve::cli {
namespace {

constexpr double kDay = 86400;

void AddServerFlags(CLI::App& command, ServerFlags& flags) {
  command.add_option("--target", flags.target, "The server's HOST:PORT")
      ->envname("BEVSERVE_SERVER");
  command.add_option("--timeout", flags.timeout_seconds, "Seconds allowed for each call")
      ->check(CLI::Range(1e-4, kDay));
  command
      .add_option("--retries", flags.retries, "While the server is unreachable, busy or stopping")
      ->check(CLI::Range(0, 1000));
  command.add_flag("--tls", flags.tls, "Use TLS, trusting the system's roots");
  const auto add_file = [&](const char* name, std::string& path, const char* help) {
    command.add_option(name, path, help)->check(CLI::ExistingFile);
  };
  add_file("--tls-ca", flags.tls_ca, "Use TLS, trusting these certificates");
  add_file("--tls-cert", flags.tls_cert, "This client's certificate");
  add_file("--tls-key", flags.tls_key, "Its private key");
  command.add_option("--tls-server-name", flags.tls_server_name,
                     "The name in the server's certificate, if it is not the target's");
  add_file("--token-file", flags.token_file, "Send the first bearer token in it");
  command.add_flag("--cleartext-token", flags.cleartext_token,
                   "Send it even to another host without TLS");
}

void AddFrameFlags(CLI::App& command, FrameFlags& flags) {
  command
      .add_option("SAMPLE_DIR", flags.sample,
                  "rig.json, with an image for each camera or with depth.npy and features.npy")
      ->required();
  AddServerFlags(command, flags.server);
  command.add_option("--model", flags.model, "One that `bevctl models` lists")->required();
  command.add_option("--dtype", flags.dtype, "For the tensors sent and the grid returned")
      ->check(CLI::IsMember({"fp32", "fp16"}));
  command.add_option("--bit-depth", flags.file.bit_depth, "How many bits of a 16-bit PNG are used")
      ->check(CLI::Range(8, 16))
      ->default_str("");
  command
      .add_option_function<std::string>(
          "--exif-orientation",
          [&flags](const std::string& word) {
            flags.file.orientation =
                word == "apply" ? OrientationChoice::kApply : OrientationChoice::kIgnore;
          },
          "For files that have one: apply it, as OpenCV does, or ignore it, as Pillow does")
      ->check(CLI::IsMember({"apply", "ignore"}));
  command.add_flag("--channels-last", flags.channels_last, "Ask for [rows,columns,Z*C]");
  command.add_flag("--sparse", flags.sparse, "Have only the occupied cells sent");
  command.add_flag("--int8", flags.int8,
                   "Have the grid sent as bytes, with a scale for each channel");
  command
      .add_option("--region", flags.region, "X_LOW,X_HIGH,Y_LOW,Y_HIGH: just that part, in metres")
      ->delimiter(',')
      ->expected(4);
  command
      .add_option("--shared-memory-mib", flags.shared_memory_mib,
                  "Pass payloads through this much shared memory")
      ->check(CLI::Range(0, 1 << 20));
  command.add_option("--outputs", flags.outputs, "What to ask for, by name, with commas between")
      ->delimiter(',')
      ->allow_extra_args(false);
}

void AddBenchFlags(CLI::App& command, BenchFlags& flags) {
  flags.frame.server.retries = 0;  // or refusals would show only as latency
  AddFrameFlags(command, flags.frame);
  CLI::Option* clients =
      command.add_option("--clients", flags.clients, "Connections, each with one call at a time")
          ->check(CLI::Range(1, 1024));
  CLI::Option* rate =
      command
          .add_option("--rate", flags.rate, "Frames a second over all clients; 0 is a closed loop")
          ->check(CLI::Range(0.0, 1e6));
  CLI::Option* rigs =
      command
          .add_option("--rigs", flags.rigs, "Connections that each send at --hz, at a random phase")
          ->check(CLI::Range(1, 1024))
          ->excludes(clients, rate);
  CLI::Option* hz =
      command
          .add_option("--hz", flags.hz, "Frames a second of each rig, and of a stream's timestamps")
          ->check(CLI::Range(0.01, 1e4));
  command.add_option("--seed", flags.seed, "Chooses the rigs' phases")->needs(rigs);
  command.add_option("--seconds", flags.seconds, "How long to measure")
      ->check(CLI::Range(0.01, kDay));
  command.add_option("--warmup", flags.warmup_seconds, "Seconds of load before measuring")
      ->check(CLI::Range(0.0, kDay));
  command.add_option("--calibration", flags.calibration, "moving needs a new plan for each frame")
      ->check(CLI::IsMember({"moving", "fixed"}));
  command.add_flag("--stream", flags.stream, "Each client uses one stream, in place of calls");
  command.add_flag("--json", flags.json, "Print the result as JSON");
  command.parse_complete_callback([hz, &flags] {
    if (hz->count() > 0 && flags.rigs == 0 && !flags.stream)
      throw CLI::RequiresError("--hz", "--rigs or --stream");
  });
}

int Main(int argc, char** argv) {
  CLI::App app("Sends frames to a bevserve server.", "bevctl");
  app.option_defaults()->always_capture_default();
  app.set_version_flag("--version", BEVSERVE_VERSION);
  app.require_subcommand(1);
  absl::Status status;

  InferFlags infer_flags;
  CLI::App& infer = *app.add_subcommand("infer", "Get the outputs for one sample");
  AddFrameFlags(infer, infer_flags.frame);
  infer.add_option("--out", infer_flags.out, "Write the grid to this .npy file");
  infer.add_option("--out-dir", infer_flags.out_dir,
                   "Write each output to NAME.npy in this folder");
  infer.add_option("--png", infer_flags.png, "Draw the grid, boxes and maps to this file");
  infer
      .add_option("--min-score", infer_flags.min_score, "Draw only boxes with at least this score")
      ->check(CLI::Range(0.0, 1.0))
      ->needs("--png");
  infer.callback([&] { status = Infer(infer_flags); });

  CheckFlags check_flags;
  CLI::App& check = *app.add_subcommand("check", "Describe a rig, and look for mistakes in it");
  check.add_option("RIG", check_flags.rig, "rig.json, or a sample's folder")->required();
  check.add_option("--model", check_flags.model,
                   "Use this model's grid, from the server; the default needs no server");
  AddServerFlags(check, check_flags.server);
  check.add_option("--png", check_flags.png,
                   "Draw what each camera reaches to this file, forward up");
  check.add_flag("--json", check_flags.json, "Print the report as JSON");
  check.callback([&] { status = Check(check_flags); });

  ServerFlags models_flags;
  bool models_json = false;
  CLI::App& models = *app.add_subcommand("models", "List the server's models");
  AddServerFlags(models, models_flags);
  models.add_flag("--json", models_json, "Print the whole reply as JSON");
  models.callback([&] { status = ListModels(models_flags, models_json); });

  BenchFlags bench_flags;
  CLI::App& bench = *app.add_subcommand("bench", "Measure latency and throughput with one sample");
  AddBenchFlags(bench, bench_flags);
  bench.callback([&] { status = Bench(bench_flags); });

  CLI11_PARSE(app, argc, argv);
  if (status.ok()) return 0;
  std::cerr << "error: " << status.message() << " (" << absl::StatusCodeToString(status.code())
            << ")\n";
  return 1;
}

}  // namespace
}  // namespace bevserve::cli

int main(int argc, char** argv) try {
  bevserve::KeepFreedMemory();
  return bevserve::cli::Main(argc, argv);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
