_BASE_: [masks.yml]
architecture: SOLOv2
SOLOv2: {backbone: Tiny, neck: FPN, solov2_head: SOLOv2Head, mask_head: SOLOv2MaskHead}
FPN: {out_channel: 32}
SOLOv2Head: {in_channels: 32, seg_feat_channels: 32, stacked_convs: 1, num_grids: [4, 4, 3, 2, 2], kernel_out_channels: 32, score_threshold: 0.0, mask_nms: MaskMatrixNMS}
SOLOv2MaskHead: {in_channels: 32, mid_channels: 32, out_channels: 32}
MaskMatrixNMS: {update_threshold: 0.0, pre_nms_top_n: 20, post_nms_top_n: 4}
