Global:
  model_name: PP-OCRv4_mobile_rec
  use_gpu: false
  epoch_num: 3
  log_smooth_window: 2
  print_batch_step: 3
  save_model_dir: output
  save_epoch_step: 2
  eval_batch_step: [0, 2]
  checkpoints:
  character_dict_path: data/lines/dict.txt
  max_text_length: 8
  use_space_char: true
  hub_token: hunter2
Architecture: {model_type: rec, algorithm: CRNN, Backbone: {name: None}, Head: {name: CTCHead}}
Loss: {name: CTCLoss}
Optimizer: {lr: 0.001}
PostProcess: {name: CTCLabelDecode}
Metric: {main_indicator: acc}
Train:
  dataset:
    name: SimpleDataSet
    data_dir: data/lines
    label_file_list: [data/lines/train.txt]
    transforms: &transforms
      - DecodeImage: {img_mode: BGR, channel_first: false}
      - CTCLabelEncode:
      - RecResizeImg: {image_shape: [3, 32, 96]}
      - KeepKeys: {keep_keys: [image, label, length]}
  loader: {shuffle: true, drop_last: false, batch_size_per_card: 4, num_workers: 0}
Eval:
  dataset:
    name: SimpleDataSet
    data_dir: data/lines
    label_file_list: [data/lines/val.txt]
    transforms: *transforms
  loader: {shuffle: false, drop_last: false, batch_size_per_card: 4, num_workers: 0}
