"""Images, with their masks or boxes: decoding, framing, augmentation and the fused kernel."""
