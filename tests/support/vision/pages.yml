Global:
  model_name: PP-OCRv4_mobile_det
  use_gpu: false
  epoch_num: 1
  log_smooth_window: 2
  print_batch_step: 1
  save_model_dir: output
  save_epoch_step: 2
  eval_batch_step: [0, 2]
Architecture: {model_type: det, algorithm: DB, Backbone: {name: None}, Head: {name: DBHead}}
Loss: {name: DBLoss}
Optimizer: {lr: 0.001}
PostProcess: {name: DBPostProcess, thresh: 0.3, box_thresh: 0.6, unclip_ratio: 1.5}
Metric: {main_indicator: hmean}
Train:
  dataset:
    name: SimpleDataSet
    data_dir: data/pages
    label_file_list: [data/pages/train.txt]
    transforms:
      - DecodeImage: {img_mode: BGR, channel_first: false}
      - DetLabelEncode:
      - MakeShrinkMap:
      - NormalizeImage: &normalize {scale: 1./255., mean: [0.4, 0.5, 0.6], std: [0.2, 0.2, 0.3], order: hwc}
      - ToCHWImage:
      - KeepKeys: {keep_keys: [image, shrink_map]}
  loader: {shuffle: true, drop_last: false, batch_size_per_card: 4, num_workers: 0}
Eval:
  dataset:
    name: SimpleDataSet
    data_dir: data/pages
    label_file_list: [data/pages/val.txt]
    transforms:
      - DecodeImage: {img_mode: BGR, channel_first: false}
      - DetLabelEncode:
      - DetResizeForTest:
      - NormalizeImage: *normalize
      - ToCHWImage:
      - KeepKeys: {keep_keys: [image, shape, polys, ignore_tags]}
  loader: {shuffle: false, drop_last: false, batch_size_per_card: 1, num_workers: 0}
