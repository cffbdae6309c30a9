def main(path: str, error: dict[str, str], failed_times: int) -> None:
    print(f"{path} has failed {failed_times} times in a row: {error['message']}")
