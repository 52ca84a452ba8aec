Global:
  use_gpu: false
  seed: 1
  epoch_num: 8
  log_smooth_window: 10
  print_batch_step: 25
  save_model_dir: output/detector
  save_epoch_step: 100
  eval_batch_step: [0, 100]
Architecture:
  model_type: det
  algorithm: DB
  Backbone: {name: MobileNetV3, model_name: small, scale: 0.35, disable_se: true}
  Neck: {name: DBFPN, out_channels: 32}
  Head: {name: DBHead, k: 50}
Loss: {name: DBLoss}
Optimizer: {name: Adam, lr: {name: Cosine, learning_rate: 0.01}}
PostProcess: {name: DBPostProcess, thresh: 0.3, box_thresh: 0.6, unclip_ratio: 1.5}
Metric: {name: DetMetric, main_indicator: hmean}
Train:
  dataset:
    name: SimpleDataSet
    data_dir: data/pages
    label_file_list: [data/pages/train.txt]
    transforms:
      - DecodeImage: {img_mode: BGR, channel_first: false}
      - DetLabelEncode:
      - MakeBorderMap:
      - MakeShrinkMap:
      - NormalizeImage: &normalize {scale: 1./255., mean: [0.5, 0.5, 0.5], std: [0.5, 0.5, 0.5], order: hwc}
      - ToCHWImage:
      - KeepKeys: {keep_keys: [image, threshold_map, threshold_mask, shrink_map, shrink_mask]}
  loader: {shuffle: true, drop_last: true, batch_size_per_card: 8, num_workers: 0}
Eval:
  dataset:
    name: SimpleDataSet
    data_dir: data/pages
    label_file_list: [data/pages/val.txt]
    transforms:
      - DecodeImage: {img_mode: BGR, channel_first: false}
      - DetLabelEncode:
      - DetResizeForTest: {limit_side_len: 64, limit_type: min}
      - NormalizeImage: *normalize
      - ToCHWImage:
      - KeepKeys: {keep_keys: [image, shape, polys, ignore_tags]}
  loader: {shuffle: false, drop_last: false, batch_size_per_card: 1, num_workers: 0}
