"""Summarises a year of made-up sales and draws a chart. `make run` runs this in a sandbox."""

import matplotlib.pyplot as plt
import pandas as pd

sales = pd.read_csv("sales.csv", parse_dates=["month"])
sales["revenue"] = sales["units"] * sales["unit_price"]

by_region = sales.groupby("region")[["units", "revenue"]].sum().sort_values("revenue", ascending=False)
print(by_region)
print(f"\nTotal revenue: {sales['revenue'].sum():,.2f}")

monthly = sales.pivot(index="month", columns="region", values="revenue")
monthly.plot(marker="o", title="Monthly revenue by region", xlabel="Month", ylabel="Revenue")
plt.tight_layout()
plt.show()
