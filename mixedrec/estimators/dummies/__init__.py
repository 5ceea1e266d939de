"""What live and saved least-squares fits share: the numbering of the dummies, and predictions."""
