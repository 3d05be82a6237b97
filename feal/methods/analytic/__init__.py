"""The analytic head: ridge regression from the sites' sums."""
