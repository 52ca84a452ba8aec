architecture: TopDownHRNet
metric: KeyPointTopDownCOCOEval
num_classes: 1
use_gpu: false
save_dir: output
TopDownHRNet: {backbone: Tiny, num_joints: 5, width: 8, loss: KeyPointMSELoss, flip: false}
TestDataset: !ImageFolder {dataset_dir: data/objects, anno_path: val.json}
TestReader:
  batch_size: 1
  inputs_def: {image_shape: [3, 64, 48]}
  sample_transforms:
    - Decode: {}
    - TopDownEvalAffine: {trainsize: [48, 64]}
    - NormalizeImage: {is_scale: true, mean: [0.4, 0.5, 0.6], std: [0.2, 0.2, 0.3]}
    - Permute: {}
