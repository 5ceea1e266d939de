"""Least squares on sparse dummies, of any rank."""
