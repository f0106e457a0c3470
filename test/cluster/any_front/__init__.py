"""Each step goes through another front. As a package, its files share one restart of the cluster."""
