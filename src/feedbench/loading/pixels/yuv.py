"""Raw YCbCr planes, with the two colour planes halved each way, as a YUV4MPEG2 file of one frame."""

import numpy as np

YUV = "y4m"


def to_yuv(pixels: np.ndarray) -> bytes:
    import cv2

    height, width = pixels.shape[:2]
    even = cv2.copyMakeBorder(pixels, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    planes = cv2.cvtColor(even, cv2.COLOR_RGB2YCrCb)
    halved = cv2.resize(planes, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    header = b"YUV4MPEG2 W%d H%d F1:1 Ip A1:1 C420jpeg XCOLORRANGE=FULL\nFRAME\n" % (width, height)
    return header + planes[:height, :width, 0].tobytes() + halved[..., 2].tobytes() + halved[..., 1].tobytes()


def yuv_pixels(content: np.ndarray, width: int, height: int) -> np.ndarray:
    import cv2

    wide, high = -(-width // 2), -(-height // 2)
    luma, colour = np.split(content[-width * height - 2 * wide * high :], [width * height])
    blue, red = (cv2.resize(plane, None, fx=2, fy=2)[:height, :width] for plane in colour.reshape(2, high, wide))
    return cv2.cvtColor(cv2.merge([luma.reshape(height, width), red, blue]), cv2.COLOR_YCrCb2RGB)
