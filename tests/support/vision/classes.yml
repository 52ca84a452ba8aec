Global:
  checkpoints:
  pretrained_model:
  output_dir: output
  device: cpu
  seed: 1
  save_interval: 1
  eval_during_train: true
  eval_interval: 1
  epochs: 3
  print_batch_step: 2
  use_visualdl: true
  image_shape: [3, 224, 224]  # left as it came; the transforms say what the network sees
Arch: {name: PPLCNet_x0_25, class_num: 3}
Loss: {Train: [CELoss: {weight: 1.0}], Eval: [CELoss: {weight: 1.0}]}
Optimizer: {name: Momentum, momentum: 0.9, lr: {name: Cosine, learning_rate: 0.02}}
Metric: {Train: [TopkAcc: {topk: [1, 2]}], Eval: [TopkAcc: {topk: [1, 2]}]}
DataLoader:
  Train:
    dataset:
      name: ImageNetDataset
      image_root: data/objects
      cls_label_path: data/objects/train.txt
      transform_ops: &transforms
        - DecodeImage: {to_rgb: true, channel_first: false}
        - ResizeImage: {resize_short: 40}
        - CropImage: {size: 32}
        - NormalizeImage: {scale: 1.0/255.0, mean: [0.4, 0.5, 0.6], std: [0.2, 0.2, 0.3], order: ""}
    sampler: {name: DistributedBatchSampler, batch_size: 4, drop_last: false, shuffle: true}
    loader: {num_workers: 0, use_shared_memory: false}
  Eval:
    dataset:
      name: ImageNetDataset
      image_root: data/objects
      cls_label_path: data/objects/val.txt
      transform_ops: *transforms
    sampler: {name: DistributedBatchSampler, batch_size: 4, drop_last: false, shuffle: false}
    loader: {num_workers: 0, use_shared_memory: false}
Infer:
  PostProcess: {name: Topk, topk: 5, class_id_map_file: data/objects/labels.txt}
