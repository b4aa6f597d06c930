"""Servers, mocks, clients and config builders for `tests.e2e` and `bench`. They share no code with the binary."""
