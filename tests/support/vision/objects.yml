architecture: YOLOv3
metric: COCO
num_classes: 3
use_gpu: false
epoch: 2
snapshot_epoch: 1
log_iter: 2
worker_num: 0
use_ema: true
save_dir: output
YOLOv3: {backbone: MobileNet, neck: PPYOLOTinyFPN, yolo_head: YOLOv3Head, post_process: BBoxPostProcess}
MobileNet: {scale: 0.25, feature_maps: [13], with_extra_blocks: false, extra_block_filters: []}
PPYOLOTinyFPN: {detection_block_channels: [16]}
DarkNet: {depth: 53}
YOLOv3Head: {anchors: &anchors [[24, 24], [36, 40]], anchor_masks: [[0, 1]]}
YOLOv3Loss: {ignore_thresh: 0.6, downsample: [32]}
BBoxPostProcess:
  decode: {name: YOLOBox, conf_thresh: 0.0, downsample_ratio: 32, clip_bbox: true}
  nms: {name: MultiClassNMS, nms_top_k: 20, keep_top_k: 6, score_threshold: 0.0, nms_threshold: 0.5}
LearningRate:
  base_lr: 0.00002
  schedulers:
    - !PiecewiseDecay {gamma: 0.5, milestones: [1], use_warmup: false}
OptimizerBuilder: {optimizer: {type: Momentum, momentum: 0.9}, regularizer: {type: L2, factor: 0.0001}}
TrainDataset: !COCODataSet
  dataset_dir: data/objects
  anno_path: train.json
  sample_num: 6
  data_fields: [image, gt_bbox, gt_class, is_crowd]
EvalDataset: !COCODataSet {dataset_dir: data/objects, anno_path: val.json}
# As in many a config, this is not the user's data, and the suite falls back on COCO's names.
TestDataset: !ImageFolder {dataset_dir: dataset/coco, anno_path: instances_val2017.json}
TrainReader:
  batch_size: 2
  drop_last: true
  sample_transforms:
    - Decode: {}
    - Resize: &resize {interp: 2, target_size: [64, 96], keep_ratio: false}
  batch_transforms:
    - NormalizeBox: {}
    - PadBox: {num_max_boxes: 1}
    - BboxXYXY2XYWH: {}
    - NormalizeImage: &normalize {is_scale: true, mean: [0.4, 0.5, 0.6], std: [0.2, 0.2, 0.3]}
    - Permute: {}
    - Gt2YoloTarget: {anchors: *anchors, anchor_masks: [[0, 1]], downsample_ratios: [32]}
EvalReader:
  batch_size: 4
  sample_transforms: &transforms
    - Decode: {}
    - Resize: *resize
    - NormalizeImage: *normalize
    - Permute: {}
TestReader: {batch_size: 1, sample_transforms: *transforms, inputs_def: {image_shape: [3, 64, 96]}}
