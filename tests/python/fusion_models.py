"""Small models whose parts have the names of BEVFusion's and BEVDepth's, with their batches.

Each has a forward pass of its own, with its own geometry, pooling and decoding.
"""

from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image
from torch import nn

from tests.python.mimics import lift

HEIGHT, WIDTH, STRIDE, CHANNELS, CELLS = 48, 96, 8, 6, 32
DEPTH, SIDE, LEVEL = [1, 21, 2], [-16, 16, 1], [-10, 10, 20]
BINS, SCALE = 10, 0.06
MEAN, DEVIATION = np.array([0.4, 0.5, 0.6]), np.array([0.2, 0.25, 0.3])
CLASSES = ["car", "bus"]
BOXES = 30


def tensor(values):
    return torch.tensor(np.array(values), dtype=torch.float32)


def read_cameras(folder, rig, planes):
    """Images, camera_to_ego, intrinsics and image_to_input, each with a row for each camera."""
    images, intrinsics, crops = [], [], []
    for camera in rig.cameras:
        width, height = int(camera.width * SCALE), int(camera.height * SCALE)
        picture = Image.open(folder / f"{camera.name}.jpg").resize((width, height))
        pixels = np.asarray(picture)[height - HEIGHT :, :, planes]
        images.append(((pixels / 255 - MEAN) / DEVIATION).transpose(2, 0, 1))
        intrinsics.append(np.eye(4))
        intrinsics[-1][:3, :3] = camera.intrinsics
        crops.append(np.diag([SCALE, SCALE, 1, 1]))
        crops[-1][1, 3] = HEIGHT - height
    poses = [camera.camera_to_ego for camera in rig.cameras]
    return map(tensor, (images, poses, intrinsics, crops))


def pool(lifted, poses, intrinsics, crops):
    """[N,D,H,W,C] as a grid of [1,C,X,Y]."""
    rows, columns = (torch.linspace(0, n - 1, n // STRIDE) for n in (HEIGHT, WIDTH))
    d, v, u = torch.meshgrid(torch.arange(*DEPTH).float(), rows, columns, indexing="ij")
    grid = torch.zeros(CELLS * CELLS, CHANNELS)
    for i, crop in enumerate(crops):
        pixel = (u - crop[0, 3]) / SCALE, (v - crop[1, 3]) / SCALE
        rays = torch.stack([pixel[0] * d, pixel[1] * d, d, torch.ones_like(d)], -1)
        points = (rays @ (poses[i] @ intrinsics[i].inverse()).T)[..., :3]
        low, _, step = tensor([SIDE, SIDE, LEVEL]).T
        cells = ((points - low) / step).long()
        inside = ((cells >= 0) & (cells < torch.tensor([CELLS, CELLS, 1]))).all(-1)
        grid.index_add_(0, (cells[..., 0] * CELLS + cells[..., 1])[inside], lifted[i][inside])
    return grid.T.reshape(1, CHANNELS, CELLS, CELLS)


class VoxelPooling(torch.autograd.Function):
    @staticmethod
    def forward(_, geometry, depth, features):
        return pool(lift(depth, features), *geometry).transpose(2, 3)


voxel_pooling_inference = VoxelPooling.apply


class Listed(nn.Conv2d):
    def forward(self, maps):
        return [super().forward(maps)]


def coder():
    reach = [-30, -30, -10, 30, 30, 10]
    keys = {"pc_range": [-16, -16], "voxel_size": [0.5, 0.5], "out_size_factor": 2}
    return SimpleNamespace(**keys, max_num=BOXES, score_threshold=0.1, post_center_range=reach)


class BoxLayers(nn.Module):
    """What both kinds of detection head predict for each cell."""

    def __init__(self, channels):
        super().__init__()
        self.sizes = {"heatmap": 2, "reg": 2, "height": 1, "dim": 3, "rot": 2, "vel": 2}
        self.conv, self.bbox_coder = nn.Conv2d(channels, 12, 3, padding=1), coder()

    def dense_maps(self, maps):
        values = nn.functional.softsign(self.conv(maps)).split(list(self.sizes.values()), 1)
        return dict(zip(self.sizes, values, strict=True))

    def best(self, maps):
        """Each map's values at the best cells, as [1,C,BOXES]; those cells; and their classes."""
        index = maps["heatmap"].flatten().topk(BOXES).indices
        cell, labels = index % CELLS**2, index // CELLS**2
        picked = {name: values.flatten(2)[..., cell] for name, values in maps.items()}
        return picked, torch.stack([cell // CELLS, cell % CELLS])[None], labels

    def decode(self, tasks, x_is_row):
        """Boxes of nine numbers with z at the centre, scores and labels. No box is suppressed."""
        picked, cells, labels = self.best(tasks[0][0])
        centres = picked["reg"] + (cells if x_is_row else cells.flip(1)) + SIDE[0]
        yaw = torch.atan2(*picked["rot"].split(1, 1))
        boxes = torch.cat([centres, picked["height"], picked["dim"].exp(), yaw, picked["vel"]], 1)
        return boxes[0].T, picked["heatmap"][0].sigmoid()[labels, range(BOXES)], labels


class CenterHead(BoxLayers):
    def __init__(self, channels):
        super().__init__(channels)
        self.class_names, self.norm_bbox = [CLASSES], True
        self.test_cfg = {"nms_type": "circle", "min_radius": [1e-9], "post_max_size": 83}

    def forward(self, maps, _metas=None):
        return ([self.dense_maps(maps)],)

    def decode(self, tasks, x_is_row):
        """Its radius is so small that a box is suppressed only by a better one in its own cell."""
        boxes, scores, labels = super().decode(tasks, x_is_row)
        kept = ~(boxes[:, None, :2] == boxes[:, :2]).all(2).tril(-1).any(1)
        return boxes[kept], scores[kept], labels[kept]


class TransFusionHead(BoxLayers):
    def __init__(self, channels):
        super().__init__(channels)
        self.num_proposals, self.num_classes, self.test_cfg = BOXES, 2, {"nms_type": None}

    def forward(self, maps, _metas):
        self.dense = self.dense_maps(maps)
        picked, cells, labels = self.best(self.dense)
        self.query_labels = labels[None]
        picked["center"] = picked.pop("reg") + cells
        picked["query_heatmap_score"] = torch.full_like(picked["heatmap"], 0.5)
        return ([picked | {"dense_heatmap": self.dense["heatmap"]}],)

    def decode(self, _tasks, x_is_row):
        boxes, scores, labels = super().decode([[self.dense]], x_is_row)
        return boxes, scores / 2, labels


class MapHead(nn.Conv2d):
    def __init__(self, channels):
        super().__init__(channels, 2, 1)
        self.classes = ["road", "kerb"]
        self.transform = SimpleNamespace(output_scope=[[-12, 12, 1], [-10, 10, 1]])

    def forward(self, maps):
        return super().forward(maps[:, :, 4:-4, 6:-6]).sigmoid()


class LSSTransform(nn.Module):
    def __init__(self, extra_channels=0):
        super().__init__()
        self.image_size, self.feature_size = [HEIGHT, WIDTH], [HEIGHT // STRIDE, WIDTH // STRIDE]
        self.xbound, self.ybound, self.zbound, self.dbound = SIDE, SIDE, LEVEL, DEPTH
        self.D, self.C = BINS, CHANNELS
        self.depthnet = nn.Conv2d(8 + extra_channels, BINS + CHANNELS, 1)
        self.downsample = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1)

    def forward(self, maps, _points, geometry):
        """As in BEVFusion, it lacks the last argument that its model passes."""
        depth, features = self.depthnet(maps).split([BINS, CHANNELS], 1)
        return self.downsample(self.bev_pool(geometry, lift(depth.softmax(1), features)))

    def bev_pool(self, geometry, lifted):
        return pool(lifted, *geometry)


class DepthLSSTransform(LSSTransform):
    def __init__(self):
        super().__init__(extra_channels=4)
        self.dtransform = nn.Conv2d(1, 4, STRIDE, STRIDE)

    def forward(self, maps, points, geometry, _metas):
        image = torch.zeros(len(maps), 1, HEIGHT, WIDTH)
        for plane, pose, intrinsics, crop in zip(image[:, 0], *geometry, strict=True):
            seen = (
                nn.functional.pad(points[:, :3], (0, 1), value=1) @ (intrinsics @ pose.inverse()).T
            )
            pixels = seen[:, :2] / seen[:, 2:3] * SCALE + crop[:2, 3]
            for (u, v), depth in zip(pixels.tolist(), seen[:, 2].tolist(), strict=True):
                if depth > 0 and 0 <= u < WIDTH and 0 <= v < HEIGHT:
                    plane[int(v), int(u)] = depth
        return super().forward(torch.cat([self.dtransform(image), maps], 1), points, geometry)


class LidarEncoder(nn.Module):
    def forward(self, points):
        counts = torch.histogramdd(points[:, :2], CELLS, range=SIDE[:2] * 2).hist
        return torch.stack([counts, counts.sqrt()])[None]


class Fuser(nn.Conv2d):
    def forward(self, grids):
        return super().forward(torch.cat(grids, 1))


class BEVFusion(nn.Module):
    def __init__(self, lidar, **heads):
        super().__init__()
        camera = {
            "backbone": nn.Conv2d(3, 8, STRIDE, STRIDE),
            "neck": Listed(8, 8, 1),
            "vtransform": DepthLSSTransform() if lidar else LSSTransform(),
        }
        self.encoders, self.fuser = nn.ModuleDict({"camera": nn.ModuleDict(camera)}), None
        if lidar:
            self.encoders["lidar"] = nn.ModuleDict({"backbone": LidarEncoder()})
            self.fuser = Fuser(CHANNELS + 2, CHANNELS, 1)
        self.decoder = nn.ModuleDict({"backbone": nn.Conv2d(CHANNELS, 8, 1), "neck": nn.ReLU()})
        self.heads = nn.ModuleDict({name: kind(8) for name, kind in heads.items()})

    def forward(self, img, points, camera2lidar, camera_intrinsics, img_aug_matrix, metas, **_):
        camera, geometry = (
            self.encoders["camera"],
            (camera2lidar, camera_intrinsics, img_aug_matrix),
        )
        maps = camera["neck"](camera["backbone"](img[0]))[0]
        maps = camera["vtransform"](maps, points[0], [item[0] for item in geometry], metas)
        if self.fuser is not None:
            maps = self.fuser([maps, self.encoders["lidar"]["backbone"](points[0])])
        maps, result = self.decoder["neck"](self.decoder["backbone"](maps)), {}
        if "map" in self.heads:
            result["masks_bev"] = self.heads["map"](maps)[0]
        if "object" in self.heads:
            head = self.heads["object"]
            boxes, result["scores_3d"], result["labels_3d"] = head.decode(head(maps, metas), True)
            boxes[:, 2] -= boxes[:, 5] / 2
            result["boxes_3d"] = SimpleNamespace(tensor=boxes)
        return [result]


class Mmdet3dTransFusionHead(TransFusionHead):
    def predict(self, maps, metas):
        boxes, scores, labels = self.decode(self(maps, metas), True)
        boxes[:, 2] -= boxes[:, 5] / 2
        found = {"scores_3d": scores, "labels_3d": labels}
        return [SimpleNamespace(bboxes_3d=SimpleNamespace(tensor=boxes), **found)]


class Mmdet3dBEVFusion(nn.Module):
    """It normalises its own images, and runs its lidar branch after the pooling."""

    def __init__(self):
        super().__init__()
        self.img_backbone, self.view_transform = (
            nn.Conv2d(3, 8, STRIDE, STRIDE),
            DepthLSSTransform(),
        )
        self.fusion_layer, self.bbox_head = Fuser(CHANNELS + 2, 8, 1), Mmdet3dTransFusionHead(8)

    def data_preprocessor(self, batch, _training):
        pixels = torch.stack(batch["inputs"]["img"]) / 255
        images = (pixels - tensor(MEAN)[:, None, None]) / tensor(DEVIATION)[:, None, None]
        return batch | {"inputs": {"imgs": images, "points": batch["inputs"]["points"]}}

    def extract_pts_feat(self, inputs):
        return LidarEncoder()(inputs["points"][0])

    def extract_feat(self, inputs, metas):
        geometry = [tensor(metas[0][key]) for key in ("cam2lidar", "cam2img", "img_aug_matrix")]
        maps = self.img_backbone(inputs["imgs"][0])
        grid = self.view_transform(maps, inputs["points"][0], geometry, metas)
        return self.fusion_layer([grid, self.extract_pts_feat(inputs)])


def for_mmdet3d(batch):
    """The configuration and the batch, from a bevfusion_batch()."""
    first = {key: value.data[0][0] for key, value in batch.items()}
    keys = {"cam2lidar": "camera2lidar", "cam2img": "camera_intrinsics"}
    metas = {key: first[keys.get(key, key)].numpy() for key in (*keys, "img_aug_matrix")}
    pixels = (first["img"] * tensor(DEVIATION)[:, None, None] + tensor(MEAN)[:, None, None]) * 255
    data_set = {"metainfo": {"classes": CLASSES}, **bevfusion_config()["data"]["test"]}
    config = {
        "model": {"data_preprocessor": {"mean": MEAN * 255, "std": DEVIATION * 255}},
        "test_dataloader": {"dataset": data_set},
    }
    inputs = {"img": [pixels], "points": [first["points"]]}
    return config, {"inputs": inputs, "data_samples": [SimpleNamespace(metainfo=metas)]}


def bevfusion_config():
    resize = {"type": "ImageAug3D", "resize_lim": [SCALE, SCALE], "bot_pct_lim": [0, 0]}
    normalise = {"type": "ImageNormalize", "mean": MEAN, "std": DEVIATION}
    return {"data": {"test": {"pipeline": [resize, normalise]}}}


def bevfusion_batch(folder, rig):
    """Each value is wrapped as mmcv's DataContainer wraps it. The grid is in the lidar's frame."""
    images, poses, intrinsics, crops = read_cameras(folder, rig, slice(None))
    unused = ("camera2ego", "lidar2ego", "lidar2camera", "lidar2image")
    points = torch.rand(3000, 5, generator=torch.Generator().manual_seed(0)) * 30 - 15
    batch = dict.fromkeys([*unused, "lidar_aug_matrix"], torch.eye(4)[None]) | {
        "img": images[None],
        "points": [points],
        "camera2lidar": (tensor(rig.ego_to_grid) @ poses)[None],
        "camera_intrinsics": intrinsics[None],
        "img_aug_matrix": crops[None],
        "metas": [{}],
    }
    return {key: SimpleNamespace(data=[value]) for key, value in batch.items()}


class DeformConv2dPack(nn.Module):
    """A 3x3 deformable convolution in two groups, by bilinear sampling."""

    def __init__(self, channels):
        super().__init__()
        self.stride, self.padding, self.dilation = (1, 1), (1, 1), (1, 1)
        self.weight = nn.Parameter(torch.randn(channels, channels // 2, 3, 3) / 6)
        self.conv_offset = nn.Conv2d(channels, 18, 3, padding=1)

    def forward(self, maps):
        rows, columns = maps.shape[2:]
        v, u = torch.meshgrid(torch.arange(rows), torch.arange(columns), indexing="ij")
        total = 0
        for k, offset in enumerate(self.conv_offset(maps).split(2, 1)):
            y, x = v + k // 3 - 1 + offset[:, 0], u + k % 3 - 1 + offset[:, 1]
            at = torch.stack([x / (columns - 1), y / (rows - 1)], -1) * 2 - 1
            sampled = nn.functional.grid_sample(maps, at, align_corners=True)
            weight = self.weight[:, :, k // 3, k % 3, None, None]
            total = total + nn.functional.conv2d(sampled, weight, groups=2)
        return total


class Gate(nn.Module):
    def forward(self, maps, gains):
        return maps * gains.sigmoid()


class DepthNet(nn.Module):
    def __init__(self, deformable):
        super().__init__()
        self.reduce_conv, self.context_conv = nn.Conv2d(8, 8, 1), nn.Conv2d(8, CHANNELS, 1)
        self.bn = nn.BatchNorm1d(27)
        self.bn.running_var[:4] = 142_000  # as after training, and too large for fp16
        self.depth_mlp, self.context_mlp = nn.Linear(27, 8), nn.Linear(27, 8)
        self.depth_se, self.context_se = Gate(), Gate()
        first = DeformConv2dPack(8) if deformable else nn.Identity()
        self.depth_conv = nn.Sequential(first, nn.Conv2d(8, BINS, 1))

    def forward(self, maps, mats):
        poses, intrinsics, crops = (
            mats[f"{k}_mats"][0, 0] for k in ("sensor2ego", "intrin", "ida")
        )
        lens = intrinsics[:, [0, 1, 0, 1], [0, 1, 2, 2]]
        no_augmentation = tensor([1, 0, 0, 1, 1]).expand(len(poses), 5)
        parts = lens, crops[:, :2, [0, 1, 3]].flatten(1), no_augmentation, poses[:, :3].flatten(1)
        maps, numbers = self.reduce_conv(maps), self.bn(torch.cat(parts, 1))
        depth = self.depth_se(maps, self.depth_mlp(numbers)[..., None, None])
        context = self.context_se(maps, self.context_mlp(numbers)[..., None, None])
        return torch.cat([self.depth_conv(depth), self.context_conv(context)], 1)


class BaseLSSFPN(nn.Module):
    def __init__(self, deformable):
        super().__init__()
        self.depth_channels, self.output_channels, self.use_da = BINS, CHANNELS, False
        self.img_backbone, self.img_neck = nn.Conv2d(3, 8, STRIDE, STRIDE), Listed(8, 8, 1)
        self.depth_net = DepthNet(deformable)

    def _forward_single_sweep(self, index, images, mats):
        maps = self.depth_net(self.img_neck(self.img_backbone(images[0, 0]))[0], mats)
        geometry = [mats[f"{key}_mats"][0, index] for key in ("sensor2ego", "intrin", "ida")]
        return voxel_pooling_inference(geometry, maps[:, :BINS].softmax(1), maps[:, BINS:])

    def forward(self, sweeps, mats):
        each = enumerate(sweeps.split(1, 1))
        return torch.cat([self._forward_single_sweep(k, images, mats) for k, images in each], 1)


class BEVDepthHead(CenterHead):
    def forward(self, maps):
        return super().forward(maps.float())


class BEVDepth(nn.Module):
    """With one earlier frame."""

    def __init__(self, deformable=False):
        super().__init__()
        self.backbone, self.head = BaseLSSFPN(deformable), BEVDepthHead(2 * CHANNELS)

    def forward(self, sweeps, mats):
        return self.head(self.backbone(sweeps, mats))

    def get_bboxes(self, tasks, _metas):
        return [self.head.decode(tasks, False)]


def bevdepth_experiment():
    view = {"x_bound": SIDE, "y_bound": SIDE, "z_bound": LEVEL, "d_bound": DEPTH}
    view |= {"final_dim": (HEIGHT, WIDTH), "downsample_factor": STRIDE, "output_channels": CHANNELS}
    return SimpleNamespace(
        backbone_conf=view,
        img_conf={"img_mean": MEAN * 255, "img_std": DEVIATION * 255, "to_rgb": True},
        ida_aug_conf={"bot_pct_lim": (0, 0)},
        key_idxes=[-1],
        sweep_idxes=[],
    )


def bevdepth_batch(folder, rig, earlier_to_now):
    """The earlier frame has the same images, seen from another place."""
    images, poses, intrinsics, crops = read_cameras(folder, rig, slice(None, None, -1))
    mats = {
        "sensor2ego_mats": torch.stack([poses, tensor(earlier_to_now) @ poses])[None],
        "intrin_mats": torch.stack([intrinsics] * 2)[None],
        "ida_mats": torch.stack([crops] * 2)[None],
        "bda_mat": torch.eye(4)[None],
    }
    return [torch.stack([images] * 2)[None], mats, None, [{}]]
