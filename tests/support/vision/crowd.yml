architecture: HigherHRNet
metric: COCO
num_classes: 1
use_gpu: false
save_dir: output
HigherHRNet: {backbone: Tiny, hrhrnet_head: HrHRNetHead, post_process: HrHRNetPostProcess, eval_flip: false, flip_perm: [0, 1, 2]}
HrHRNetHead: {num_joints: 3, width: 8, loss: HrHRNetLoss}
HrHRNetLoss: {num_joints: 3, swahr: false}
HrHRNetPostProcess: {heat_thresh: 0.2}
TestDataset: !ImageFolder {dataset_dir: data/objects, anno_path: val.json}
TestReader:
  batch_size: 1
  sample_transforms:
    - Decode: {}
    - EvalAffine: {size: 64}
    - NormalizeImage: {is_scale: true, mean: [0.4, 0.5, 0.6], std: [0.2, 0.2, 0.3]}
    - Permute: {}
