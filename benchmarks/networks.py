"""The networks that the serving benchmarks compare, and the shape of a row of each one's input."""

ROWS = {
    "MLP": [32],
    "LSTM": [20, 16],
    "Transformer": [32, 64],
    "MobileNetV3": [3, 224, 224],
    "U-Net": [3, 128, 128],
    "ResNet-18": [3, 224, 224],
}


def build(name):
    import paddle
    from paddle import nn
    from paddle.vision.models import mobilenet_v3_small, resnet18

    class Recurrent(nn.Layer):
        def __init__(self):
            super().__init__()
            self.lstm, self.head = nn.LSTM(16, 64), nn.Linear(64, 10)

        def forward(self, x):
            return self.head(self.lstm(x)[0][:, -1])

    def block(before, after, stride=1):
        convolution = nn.Conv2D(before, after, 3, stride, padding=1)
        return nn.Sequential(convolution, nn.BatchNorm2D(after), nn.ReLU())

    class UNet(nn.Layer):
        def __init__(self):
            super().__init__()
            self.top, self.middle, self.bottom = block(3, 16), block(16, 32, 2), block(32, 64, 2)
            self.up, self.to_half = nn.Upsample(None, 2, "bilinear"), block(96, 32)
            self.to_full = nn.Sequential(block(48, 16), nn.Conv2D(16, 4, 1))

        def forward(self, x):
            full = self.top(x)
            half = self.middle(full)
            half = self.to_half(paddle.concat([half, self.up(self.bottom(half))], 1))
            return self.to_full(paddle.concat([full, self.up(half)], 1))

    if name == "Transformer":
        encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 128), 2)
        return nn.Sequential(encoder, nn.Flatten(), nn.Linear(32 * 64, 10))
    if name == "MLP":
        return nn.Sequential(
            nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)
        )
    makers = {"LSTM": Recurrent, "MobileNetV3": mobilenet_v3_small, "U-Net": UNet}
    return makers.get(name, resnet18)()
