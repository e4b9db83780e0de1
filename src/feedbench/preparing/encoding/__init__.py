"""Encodes pictures once per encoding, and packs them into stores."""
