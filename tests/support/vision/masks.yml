architecture: MaskRCNN
metric: COCO
num_classes: 3
use_gpu: false
save_dir: output
MaskRCNN:
  {backbone: Tiny, neck: FPN, rpn_head: RPNHead, bbox_head: BBoxHead, mask_head: MaskHead,
   bbox_post_process: BBoxPostProcess, mask_post_process: MaskPostProcess}
FPN: {out_channel: 8}
RPNHead:
  anchor_generator: {aspect_ratios: [1.0], anchor_sizes: [[16], [24], [32], [48], [64]], strides: [4, 8, 16, 32, 64]}
  test_proposal: {min_size: 0.0, nms_thresh: 0.7, pre_nms_top_n: 20, post_nms_top_n: 20}
BBoxHead: {head: TwoFCHead, bbox_assigner: BBoxAssigner, roi_extractor: {resolution: 3, sampling_ratio: 0, aligned: true}}
TwoFCHead: {out_channel: 8, resolution: 3}
BBoxPostProcess:
  decode: RCNNBox
  nms: {name: MultiClassNMS, keep_top_k: 6, score_threshold: 0.05, nms_threshold: 0.5}
MaskHead: {head: MaskFeat, roi_extractor: {resolution: 7, sampling_ratio: 0, aligned: true}}
MaskFeat: {num_convs: 1, out_channel: 8}
TestDataset: !ImageFolder {dataset_dir: data/objects, anno_path: val.json}
TestReader:
  batch_size: 1
  sample_transforms:
    - Decode: {}
    - Resize: {interp: 2, target_size: [64, 128], keep_ratio: true}
    - NormalizeImage: {is_scale: true, mean: [0.4, 0.5, 0.6], std: [0.2, 0.2, 0.3]}
    - Permute: {}
  batch_transforms:
    - PadBatch: {pad_to_stride: 32}
