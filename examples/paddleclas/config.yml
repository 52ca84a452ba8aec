# PaddleClas's smallest network, for the pictures that write_pictures.py makes.
# The paths assume that this folder is `digits` in the PaddleClas checkout.
Global:
  checkpoints: null
  pretrained_model: null
  output_dir: output
  device: cpu
  seed: 1
  epochs: 4
  save_interval: 1
  eval_during_train: true
  eval_interval: 1
  print_batch_step: 10
  use_visualdl: false
  image_shape: [3, 32, 32]

Arch:
  name: PPLCNet_x0_25
  class_num: 3

Loss:
  Train:
    - CELoss: {weight: 1.0}
  Eval:
    - CELoss: {weight: 1.0}

Optimizer:
  name: Adam
  lr: {name: Cosine, learning_rate: 0.005}

Metric:
  Train:
    - TopkAcc: {topk: [1]}
  Eval:
    - TopkAcc: {topk: [1]}

DataLoader:
  Train:
    dataset:
      name: ImageNetDataset
      image_root: digits/pictures
      cls_label_path: digits/train.txt
      transform_ops: &transforms
        - DecodeImage: {to_rgb: true, channel_first: false}
        - ResizeImage: {size: 32}
        - NormalizeImage: {scale: 1.0/255.0, mean: [0.3, 0.3, 0.3], std: [0.4, 0.4, 0.4], order: ""}
    sampler: {name: DistributedBatchSampler, batch_size: 24, drop_last: false, shuffle: true}
    loader: {num_workers: 0, use_shared_memory: false}
  Eval:
    dataset:
      name: ImageNetDataset
      image_root: digits/pictures
      cls_label_path: digits/val.txt
      transform_ops: *transforms
    sampler: {name: DistributedBatchSampler, batch_size: 24, drop_last: false, shuffle: false}
    loader: {num_workers: 0, use_shared_memory: false}

Infer:
  PostProcess: {name: Topk, topk: 3, class_id_map_file: digits/labels.txt}
