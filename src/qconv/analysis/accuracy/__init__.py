"""How accurate a quantized model is, and which tensors' quantization costs it the most."""
