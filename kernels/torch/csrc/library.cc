// The operators' schemas. autograd.cc adds their gradients, and bevserve_torch/_library.py their
// shapes.
#include <torch/library.h>

TORCH_LIBRARY(bevserve, library) {
  // Gives rays [B,N,H,W,6], each an origin and a direction, and the depths [D] of the bins.
  library.def(
      "trace_rays(Tensor intrinsics, Tensor camera_to_ego, Tensor image_to_input, "
      "Tensor? ego_to_grid, Tensor? distortion, int[] lens_models, int[] input_size, "
      "int[] feature_size, float[] depth_range, int bins, bool log_spacing, "
      "bool along_ray=False) -> (Tensor, Tensor)",
      {at::Tag::pt2_compliant_tag});
  // `lows`, `steps` and `cells` are for x, y and z. Gives [B,Z*C,rows,columns].
  library.def(
      "pool(Tensor depth, Tensor features, Tensor rays, Tensor depths, float[] lows, "
      "float[] steps, int[] cells, bool rows_are_x, bool floor, bool bilinear, float? threshold, "
      "bool fp32_grid, bool channels_last) -> Tensor",
      {at::Tag::pt2_compliant_tag});
  // Gives the gradients of depth, in fp32, and of the features, as [B,N,H,W,C].
  library.def(
      "pool_backward(Tensor grid_gradient, Tensor depth, Tensor features, Tensor rays, "
      "Tensor depths, float[] lows, float[] steps, int[] cells, bool rows_are_x, bool floor, "
      "bool bilinear, float? threshold) -> (Tensor, Tensor)",
      {at::Tag::pt2_compliant_tag});
}
