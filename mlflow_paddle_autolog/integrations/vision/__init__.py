"""PaddleOCR, PaddleDetection and PaddleClas. PaddleX, which trains with them, shares parts."""
