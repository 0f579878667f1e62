from tests.conftest import slow
from tests.page.steps import choose

pytestmark = slow


def test_the_openapi_page_optimizes_a_model_as_it_opens(page, embedded, wasteful):
    page.goto(f"{embedded.base_url}/docs")
    page.locator(".opblock-summary", has_text="/v1/optimize").click()
    choose(page, wasteful, field="tr[data-property-name=model] input[type=file]")
    assert page.locator("tr[data-property-name=model]").bounding_box()["y"] < 1000
    with page.expect_response("**/v1/optimize*") as answer:
        page.get_by_role("button", name="Execute").click()
    assert answer.value.status == 200, answer.value.url


def test_every_route_option_and_error_is_described_with_an_example(embedded):
    for path, methods in embedded.get("/openapi.json").json()["paths"].items():
        for route in methods.values():
            assert route["description"], path
            for option in route.get("parameters", []):
                assert option["description"], option
                assert option["schema"]["examples"], option
            for status, answer in route["responses"].items():
                if int(status) >= 400:
                    examples = answer["content"]["application/problem+json"]["examples"]
                    assert all(example["value"]["detail"] for example in examples.values()), (path, status)
