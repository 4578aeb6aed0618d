# The built-in presets, which a server without --config serves. docs/configuration.md has the keys.
models:
  - name: bevdet-r50
    input_size: [256, 704]
    fit: width
    colour_order: bgr
    stride: 16
    depth: [1, 60, 1]
    grid:
      x_range: [-51.2, 51.2, 0.8]
      y_range: [-51.2, 51.2, 0.8]
      z_range: [-5, 3, 8]

  - name: bevdet-depth
    preset: bevdet-r50
    depth: [1, 60, 0.5]

  # The largest input in the BEVPool v2 paper, which does not give its stride or grid.
  - name: bevdet-hires
    preset: bevdet-depth
    input_size: [640, 1760]

  - name: bevdet-sid
    preset: bevdet-depth
    input_size: [512, 1408]
    depth_spacing: log
    grid:
      x_range: [-51.2, 51.2, 0.4]
      y_range: [-51.2, 51.2, 0.4]

  - name: bevfusion
    input_size: [256, 704]
    resize_scale: 0.48
    stride: 8
    depth: [1, 60, 0.5]
    axes: xy
    grid:
      x_range: [-54, 54, 0.3]
      y_range: [-54, 54, 0.3]
      z_range: [-10, 10, 20]

  - name: lss
    input_size: [128, 352]
    bottom_margin: 0.11
    stride: 16
    depth: [4, 45, 1]
    axes: xy
    grid:
      x_range: [-50, 50, 0.5]
      y_range: [-50, 50, 0.5]
      z_range: [-10, 10, 20]

  # BEVDet's images with the depths and eight-level grid of FB-OCC.
  - name: occupancy
    preset: bevdet-r50
    depth: [2, 42, 0.5]
    grid:
      x_range: [-40, 40, 0.8]
      y_range: [-40, 40, 0.8]
      z_range: [-1, 5.4, 0.8]

  # A top-down picture of the ground. It has no weights, so it checks a calibration on its own.
  - name: surround
    encoder: colour
    input_size: [384, 704]
    stride: 4
    depth: [0.5, 20.5, 0.125]
    rounding: floor
    grid:
      x_range: [-16, 16, 0.2]
      y_range: [-16, 16, 0.2]
      z_range: [-0.1, 0.1, 0.2]

  # The other shapes that have released checkpoints. docs/configuration.md says whose they are.
  - name: bevdet-stereo
    preset: bevdet-r50
    depth_spacing: log

  - name: bevdet-occ
    preset: bevdet-r50
    depth: &occ_depth [1, 45, 0.5]
    grid: &occ_voxels
      x_range: [-40, 40, 0.4]
      y_range: [-40, 40, 0.4]
      z_range: [-1, 5.4, 0.4]

  - name: bevdet-occ-384
    preset: bevdet-r50
    input_size: [384, 704]
    depth: *occ_depth
    grid: *occ_voxels

  - name: bevdet-occ-512
    preset: bevdet-r50
    input_size: [512, 1408]
    depth: *occ_depth
    grid: *occ_voxels

  - name: flashocc
    preset: bevdet-r50
    depth: *occ_depth
    grid: &occ_pillars
      x_range: [-40, 40, 0.4]
      y_range: [-40, 40, 0.4]
      z_range: [-1, 5.4, 6.4]

  - name: flashocc-tiny
    preset: bevdet-r50
    depth: [1, 45, 1]
    grid: *occ_pillars

  - name: flashocc-stereo
    preset: bevdet-r50
    depth: *occ_depth
    depth_spacing: log
    grid: *occ_pillars

  - name: flashocc-512
    preset: bevdet-r50
    input_size: [512, 1408]
    depth: *occ_depth
    grid: *occ_pillars

  - name: bevfusion-camera
    preset: bevfusion
    grid:
      x_range: [-51.2, 51.2, 0.4]
      y_range: [-51.2, 51.2, 0.4]

  - name: bevdepth
    preset: bevdet-r50
    fit: cover
    depth: [2, 58, 0.5]
