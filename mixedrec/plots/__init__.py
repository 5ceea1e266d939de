from mixedrec.plots.basic import curves, dot_chart, likelihood

__all__ = ["curves", "dot_chart", "likelihood"]
