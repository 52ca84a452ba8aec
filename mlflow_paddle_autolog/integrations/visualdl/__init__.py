"""VisualDL. Mirroring it is what covers PaddleDetection and PaddleClas."""
