import msgspec

from neurond_server.store.head import decode_head


def test_head_record_keeps_its_stored_field_names_and_values():
    expected = (
        b'{"format":1,"origin":"0123456789abcdef","revision":9,"next":6,'
        b'"aliases":{"live":{"version":3,"previous":2}},"hidden":{"5":"lease"},"void":[4],"deletions":1}'
    )
    head = decode_head(expected, "m")
    assert msgspec.json.encode(head) == expected
    assert [version for version in range(1, 8) if head.is_visible(version)] == [1, 2, 3]
