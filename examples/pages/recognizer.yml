Global:
  use_gpu: false
  seed: 1
  epoch_num: 10
  log_smooth_window: 10
  print_batch_step: 50
  save_model_dir: output/recognizer
  save_epoch_step: 100
  eval_batch_step: [0, 200]
  character_dict_path: data/characters.txt
  max_text_length: 10
  use_space_char: false
Architecture:
  model_type: rec
  algorithm: CRNN
  Backbone: {name: MobileNetV3, model_name: small, scale: 0.5, small_stride: [1, 2, 2, 2], disable_se: true}
  Neck: {name: SequenceEncoder, encoder_type: reshape}
  Head: {name: CTCHead}
Loss: {name: CTCLoss}
Optimizer: {name: Adam, lr: {name: Cosine, learning_rate: 0.005}}
PostProcess: {name: CTCLabelDecode}
Metric: {name: RecMetric, main_indicator: acc}
Train:
  dataset:
    name: SimpleDataSet
    data_dir: data/lines
    label_file_list: [data/lines/train.txt]
    transforms: &transforms
      - DecodeImage: {img_mode: BGR, channel_first: false}
      - CTCLabelEncode:
      - RecResizeImg: {image_shape: [3, 32, 224]}
      - KeepKeys: {keep_keys: [image, label, length]}
  loader: {shuffle: true, drop_last: true, batch_size_per_card: 16, num_workers: 0}
Eval:
  dataset:
    name: SimpleDataSet
    data_dir: data/lines
    label_file_list: [data/lines/val.txt]
    transforms: *transforms
  loader: {shuffle: false, drop_last: false, batch_size_per_card: 8, num_workers: 0}
