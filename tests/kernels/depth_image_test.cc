#include "kernels/detail/depth_image/cpu.h"

#include <cmath>

#include "kernels/detail/depth_image/cuda.h"
#include "tests/kernels/memory_fixture.h"

namespace bevserve {
namespace {

using testing::ElementsAre;

class DepthImageTest : public MemoryFixture {
 protected:
  std::vector<float> Draw(const DepthImageJob& job, const std::vector<float>& points, int width) {
    const PointCloud cloud{static_cast<float*>(CopyOf(Values(points, DType::kFloat32).bytes)),
                           static_cast<int>(points.size()) / width, width};
    const size_t bytes = job.pixels() * SizeOf(job.dtype);
    void* images = Poisoned(bytes);
    if (on_gpu()) {
      void* scratch = Uninitialised(gpu::DepthScratchBytes(job));
      Must(gpu::DrawDepthAsync(job, cloud, images, scratch, nullptr));
    } else {
      Must(cpu::DrawDepth(job, cloud, images, threads_));
    }
    return Widen(Read(images, bytes), job.dtype);
  }

  // Its one camera looks along z, and sees (x, y, z) at the pixel (x / z, y / z).
  static DepthImageJob TwoByTwo(DType dtype) { return {{DepthCamera()}, {2, 2}, dtype}; }
};
INSTANTIATE_FOR_CPU_AND_CUDA(DepthImageTest);

TEST_P(DepthImageTest, PixelsAreTruncatedAndWhatIsOutsideOrBehindIsLeftOut) {
  const std::vector<float> points{7.9F,  0,  4,  99,  // the top right pixel
                                  0,     3,  2,  99,  // the bottom left
                                  -0.1F, 0,  1,  99,  // just left of the image
                                  2,     0,  1,  99,  // just right of it
                                  -1,    -1, -1, 99,  // behind the camera
                                  NAN,   0,  1,  99};
  for (const DType dtype : {DType::kFloat32, DType::kFloat16})
    EXPECT_THAT(Draw(TwoByTwo(dtype), points, 4), ElementsAre(0, 4, 2, 0));
  EXPECT_THAT(Draw(TwoByTwo(DType::kFloat32), {}, 3), ElementsAre(0, 0, 0, 0));
}

TEST_P(DepthImageTest, TheLastPointInAPixelWins) {
  Random random(1);
  std::vector<float> points;
  for (int i = 0; i < 20'000; ++i)
    points.insert(points.end(), {0, 0, static_cast<float>(random.Real(1, 60))});
  EXPECT_THAT(Draw(TwoByTwo(DType::kFloat32), points, 3), ElementsAre(points.back(), 0, 0, 0));
}

TEST_P(DepthImageTest, ADepthAlongTheRayIsADistanceEvenBehindAFisheye) {
  DepthImageJob job = TwoByTwo(DType::kFloat32);
  job.cameras[0].lens = Must(MakeLens(LensModel::kUnified, {1}));
  job.cameras[0].depth_along = DepthAlong::kRay;
  EXPECT_THAT(Draw(job, {12, 0, -5}, 3), ElementsAre(0, 13, 0, 0));
}

TEST_P(DepthImageTest, EachCameraOfAnyLensSeesAPointWhereItsFrustumHasIt) {
  Random random(2);
  const ViewTransform view = RandomView(random);
  const Projection projection = Must(MakeProjection(view, RandomRig(random, 8)));
  const DepthImageJob job = DepthImageJob::For(projection, DType::kFloat32);
  const ImageSize size = job.size;
  const int column = size.width / 3;
  const int row = size.height / 3;
  for (size_t i = 0; i < job.cameras.size(); ++i) {
    const CameraProjection& camera = projection.cameras[i];
    const Vec3 ray = PointAtUnitDepth(camera.lens, camera.depth_along,
                                      Apply(camera.input_to_normalised, {column + 0.5, row + 0.5}));
    const Vec3 point = Apply(camera.camera_to_grid, {7 * ray.x, 7 * ray.y, 7 * ray.z});
    const std::vector<float> images = Draw(
        job,
        {static_cast<float>(point.x), static_cast<float>(point.y), static_cast<float>(point.z)}, 3);
    EXPECT_NEAR(images[(i * size.height + row) * size.width + column], 7, 1e-4) << "camera " << i;
  }
}

}  // namespace
}  // namespace bevserve
