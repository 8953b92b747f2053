"""MQAR (Park and Cho, 2026): a quantised autoencoder before each layer's attention."""
