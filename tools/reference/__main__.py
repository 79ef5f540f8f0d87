import matplotlib

from . import page

matplotlib.use("Agg")
page.PATH.write_text(page.text(), "utf-8")
