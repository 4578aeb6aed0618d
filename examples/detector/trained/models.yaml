# This detector knows only rendered streets, from one rig.
models:
- name: street-detector
  input_size: [224, 640]
  stride: 8
  depth: [1.0, 60.0, 1.0]
  grid:
    x_range: [-51.2, 51.2, 0.8]
    y_range: [-51.2, 51.2, 0.8]
    z_range: [-3.0, 5.0, 8.0]
  depth_spacing: linear
  axes: yx
  rounding: truncate
  splat: bilinear
  cameras: [CAM_FRONT_LEFT, CAM_FRONT, CAM_FRONT_RIGHT, CAM_BACK_LEFT, CAM_BACK, CAM_BACK_RIGHT]
  encoder: {path: encoder.onnx, provider: cpu, batch: 6}
  history: {frames: 1, spacing_seconds: 0.5}
  head:
    path: head.onnx
    provider: cpu
    batch: 1
    outputs: [0.heatmap, 0.reg, 0.height, 0.dim, 0.rot, 0.vel, 1.heatmap, 1.reg, 1.height,
      1.dim, 1.rot, 1.vel]
  boxes:
    tasks:
    - [car, truck]
    - [pedestrian]
    coder:
      pc_range: [-51.2, -51.2]
      voxel_size: [0.8, 0.8]
      out_size_factor: 1
      max_num: 250
      score_threshold: 0.1
    test_cfg:
      nms_type: circle
      min_radius: [4.0, 0.7]
      post_max_size: 250
  tracks: {}
