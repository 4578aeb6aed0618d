#include "server/telemetry/pipeline_metrics.h"

#include <unistd.h>

#include <fstream>
#include <string>
#include <string_view>

#include "server/core/build_info.h"

namespace bevserve {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricFamily;
using prometheus::MetricType;

template <typename Number>
ClientMetric Sample(Number value, std::vector<ClientMetric::Label> labels = {}) {
  ClientMetric metric;
  metric.label = std::move(labels);
  metric.gauge.value = metric.counter.value = static_cast<double>(value);
  return metric;
}

int64_t ResidentBytes() {
  int64_t mapped = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

// By Prometheus's convention, a name that ends in _total is a counter.
MetricFamily Family(std::string_view name, const char* help, std::vector<ClientMetric> samples) {
  return {"bevserve_" + std::string(name), help,
          name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge, std::move(samples)};
}

// One sample for the GPUs together, and one for the CPU.
MetricFamily VideoFamily(std::string_view name, const char* help, const Pipeline& pipeline,
                         int64_t DecoderPool::Stats::* figure) {
  int64_t hardware = 0;
  int64_t cpu = 0;
  for (const DecoderPool::Stats& pool : pipeline.video()->stats())
    (pool.is_on_device ? hardware : cpu) += pool.*figure;
  return Family(name, help,
                {Sample(hardware, {{"decoder", "hardware"}}), Sample(cpu, {{"decoder", "cpu"}})});
}

std::vector<ClientMetric> DeviceSamples(const Pipeline& pipeline) {
  std::vector<ClientMetric> devices;
  for (const auto& backend : pipeline.backends()) {
    devices.push_back(Sample(1, {{"backend", backend->name()},
                                 {"device", backend->device()},
                                 {"index", std::to_string(devices.size())}}));
  }
  return devices;
}

}  // namespace

std::vector<MetricFamily> CollectPipelineMetrics(const Pipeline& pipeline) {
  const PipelineStats stats = pipeline.stats();
  const PipelineOptions& options = pipeline.options();
  std::vector<ClientMetric> busy_slots;
  std::vector<ClientMetric> busy_seconds;
  for (size_t i = 0; i < stats.lanes.size(); ++i) {
    const ClientMetric::Label lane{"lane", std::to_string(i)};
    busy_slots.push_back(Sample(stats.lanes[i].busy_slots, {lane}));
    busy_seconds.push_back(Sample(stats.lanes[i].busy_seconds, {lane}));
  }
  return {
      Family("build_info", "Always 1.", {Sample(1, {{"version", std::string(Version())}})}),
      Family("backend_info", "Always 1; the labels say what computes.", DeviceSamples(pipeline)),
      Family("queue_frames", "Frames waiting for a lane.", {Sample(stats.queue.frames)}),
      Family("queue_arriving_calls",
             "Calls that have a place in the queue while their message arrives.",
             {Sample(stats.queue.arriving)}),
      Family("queue_limit_frames", "Frames that may wait.", {Sample(options.queue.frames)}),
      Family("queue_bytes", "Request bytes waiting for a lane.", {Sample(stats.queue.input_bytes)}),
      Family("work_bytes", "Working memory charged to the frames under way.",
             {Sample(stats.queue.work_bytes)}),
      Family("work_limit_bytes", "The budget for working memory.",
             {Sample(options.queue.work_bytes)}),
      Family("work_waiting_frames", "Frames whose turn has come, and that wait for working memory.",
             {Sample(stats.queue.waiting_for_memory)}),
      Family("lane_busy_slots", "Slots of the lane that hold a frame.", busy_slots),
      Family("lane_busy_seconds_total",
             "Time holding a frame, averaged over the lane's slots: its rate is the lane's use.",
             busy_seconds),
      Family("plan_cache_lookups_total", "Plans looked for in the cache.",
             {Sample(stats.plans.hits, {{"result", "hit"}}),
              Sample(stats.plans.misses, {{"result", "miss"}})}),
      Family("plan_cache_plans", "Plans in the cache.", {Sample(stats.plans.plans)}),
      Family("plan_cache_bytes", "The size of the cached plans.", {Sample(stats.plans.bytes)}),
      Family("device_pool_used_bytes", "GPU memory in use.", {Sample(stats.device.used)}),
      Family("device_pool_reserved_bytes", "GPU memory that the pool has taken from the driver.",
             {Sample(stats.device.reserved)}),
      Family("device_pool_limit_bytes", "The pool's cap.", {Sample(stats.device.limit)}),
      Family("sequences", "Streams, batches and named sequences that keep history.",
             {Sample(Sequence::open())}),
      Family("history_bytes", "Memory that earlier frames are kept in.",
             {Sample(stats.history_bytes)}),
      Family("history_limit_bytes", "The budget for earlier frames.",
             {Sample(options.history_bytes * std::ssize(pipeline.backends()))}),
      VideoFamily("video_decoders", "Video decoders that cameras are using.", pipeline,
                  &DecoderPool::Stats::in_use),
      VideoFamily("video_idle_decoders", "Video decoders that wait for another camera.", pipeline,
                  &DecoderPool::Stats::idle),
      VideoFamily("video_decoders_opened_total", "Video decoders ever made.", pipeline,
                  &DecoderPool::Stats::opened),
      VideoFamily("video_bytes", "Memory charged to the video decoders in use.", pipeline,
                  &DecoderPool::Stats::bytes),
      VideoFamily("video_limit_bytes", "The budget for video decoders.", pipeline,
                  &DecoderPool::Stats::limit_bytes),
      Family("resident_bytes", "The process's host memory.", {Sample(ResidentBytes())}),
      Family("pinned_bytes", "Host buffers allocated; pinned under the cuda back end.",
             {Sample(stats.input_bytes, {{"use", "input"}}),
              Sample(stats.outputs.allocated_bytes, {{"use", "output"}})}),
      Family("pinned_allocations_total", "Host buffers ever allocated; flat in steady state.",
             {Sample(stats.input_allocations, {{"use", "input"}}),
              Sample(stats.outputs.allocations, {{"use", "output"}})}),
      Family("output_leased_bytes", "Output held by admitted frames and unsent replies.",
             {Sample(stats.outputs.reserved_bytes)}),
      Family("output_limit_bytes", "The output pool's budget.", {Sample(options.output_bytes)}),
  };
}

}  // namespace bevserve
