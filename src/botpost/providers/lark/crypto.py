"""The signature and the encryption of Lark's webhook deliveries."""

from base64 import b64decode
from hashlib import sha256

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.padding import PKCS7


def signature(timestamp: str, nonce: str, encrypt_key: str, body: bytes) -> str:
    """A plain SHA-256, not an HMAC."""
    digest = sha256((timestamp + nonce + encrypt_key).encode(errors="replace"))
    digest.update(body)
    return digest.hexdigest()


def decrypt(encrypted: str, encrypt_key: str) -> bytes:
    """Raises `ValueError` unless `encrypted` is a whole, well-padded ciphertext."""
    data = b64decode(encrypted)
    key = sha256(encrypt_key.encode()).digest()
    cipher = Cipher(algorithms.AES(key), modes.CBC(data[:16])).decryptor()
    padding = PKCS7(128).unpadder()
    return padding.update(cipher.update(data[16:]) + cipher.finalize()) + padding.finalize()
