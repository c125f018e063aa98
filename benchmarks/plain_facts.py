"""Facts that a sentence states outright, each with a question, a type and the right value.

They are model-written and model-labelled. Defaults were chosen on `TUNING`, and never on `HELD_OUT`.
"""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Literal, NamedTuple


class Fact(NamedTuple):
    prompt: str
    # What a user would call the field that holds it.
    key: str
    # A type, or a regex as a string.
    kind: Any
    value: Any


def _facts(kind: Any, *rows: tuple[str, str, Any]) -> list[Fact]:
    return [Fact(prompt, key, kind, value) for prompt, key, value in rows]


# fmt: off
TUNING = [
    *_facts(
        int,
        ("Ada is 36 years old. How old is Ada?", "age", 36),
        ("The town has a population of 12,480. What is the population?", "population", 12480),
        ("The bridge opened in 1932. In which year did it open?", "year", 1932),
        ("We ordered 7 chairs and 2 tables. How many chairs did we order?", "chairs", 7),
        ("At dawn it was -12 degrees. What was the temperature?", "temperature", -12),
        ("The stadium seats 1,250,000 fans a year. How many fans?", "fans", 1250000),
        ("Omar has three sisters. How many sisters does Omar have?", "sisters", 3),
        ("The laptop costs $1,299. What does it cost?", "price", 1299),
        ("There were 0 errors in the log. How many errors were there?", "errors", 0),
        ("The library holds 48 500 books. How many books does it hold?", "books", 48500),
        ("Room 214 is on floor 2. What is the room number?", "room", 214),
        ("The city has 2.5 million residents. How many residents?", "residents", 2500000),
    ),
    *_facts(
        float,
        ("The parcel weighs 2.75 kg. How much does it weigh?", "weight", 2.75),
        ("Inflation was 3.4% last year. What was the rate, in percent?", "rate", 3.4),
        ("The tank holds 1,040.5 litres. How many litres?", "litres", 1040.5),
        ("The index moved by -0.8 points. What was the change?", "change", -0.8),
        ("The bottle holds 1,5 litres. How many litres does it hold?", "litres", 1.5),
        ("The shelf is 80 cm wide. How wide is it, in cm?", "width", 80),
        ("The bolt is 3.175 mm thick. How thick is it?", "thickness", 3.175),
        ("The route is 2,350 km long. How long is it?", "length", 2350),
    ),
    *_facts(
        Decimal,
        ("The total is $1,234.50. What is the total?", "total", Decimal("1234.50")),
        ("A ticket costs £19.99. What does a ticket cost?", "price", Decimal("19.99")),
        ("The invoice comes to 1.234,56 €. What is the amount?", "amount", Decimal("1234.56")),
        ("Your balance is CHF 12'345.60. What is the balance?", "balance", Decimal("12345.60")),
        ("Lunch was 8,90 € today. What did lunch cost?", "cost", Decimal("8.90")),
    ),
    *_facts(
        bool,
        ("The shop is open on Sundays. Is the shop open on Sundays?", "is_open", True),
        ("The order has not been paid. Has the order been paid?", "is_paid", False),
        ("Lena is a vegetarian. Is Lena a vegetarian?", "vegetarian", True),
        ("Dogs are not allowed in the park. Are dogs allowed?", "dogs_allowed", False),
        ("The flight was cancelled. Was the flight cancelled?", "cancelled", True),
        ("The door is locked. Is the door unlocked?", "unlocked", False),
        ("The test passed. Did the test pass?", "passed", True),
        ("The hotel has no pool. Does the hotel have a pool?", "has_pool", False),
        ("The lift is out of order. Is the lift working?", "working", False),
        ("Ravi has a driving licence. Does Ravi have a licence?", "has_licence", True),
        ("This bread contains no nuts. Does it contain nuts?", "has_nuts", False),
        ("The parcel arrived on Monday. Has the parcel arrived?", "arrived", True),
        ("Eva does not smoke. Does Eva smoke?", "smoker", False),
        ("Breakfast is included in the price. Is breakfast included?", "included", True),
        ("The jacket is sold out. Is the jacket in stock?", "in_stock", False),
        ("Max is married to Jo. Is Max married?", "married", True),
    ),
    *_facts(
        str,
        ("Mira lives in Lisbon. Where does Mira live?", "city", "Lisbon"),
        ("The novel was written by Chinua Achebe. Who wrote it?", "author", "Chinua Achebe"),
        ("Our cat is called Biscuit. What is the cat called?", "name", "Biscuit"),
        ("Tom works at Northwind Freight. Where does Tom work?", "employer", "Northwind Freight"),
        ("The password is tulip42. What is the password?", "password", "tulip42"),
        ("Her car is green. What colour is her car?", "colour", "green"),
        ("Write to ida@example.org for help. What is the address?", "email", "ida@example.org"),
        ("The meeting is in the Oak Room. Where is the meeting?", "room", "Oak Room"),
        ("Yuki plays the cello. Which instrument does Yuki play?", "instrument", "cello"),
        ("The ship is named Aurora. What is the ship's name?", "name", "Aurora"),
        ("Dr Patel is a dentist. What is Dr Patel's job?", "job", "dentist"),
        ("The capital of Peru is Lima. What is the capital of Peru?", "capital", "Lima"),
        ("The table is made of walnut. What is it made of?", "material", "walnut"),
        ("Ben's manager is Sara Holm. Who is Ben's manager?", "manager", "Sara Holm"),
    ),
    *_facts(
        list[str],
        ("Buy milk, eggs and rice. What must be bought?", "items", ["milk", "eggs", "rice"]),
        ("Ann and Raj came to dinner. Who came?", "guests", ["Ann", "Raj"]),
        ("The tour visits Rome, Turin and Bari. Which cities?", "cities", ["Rome", "Turin", "Bari"]),
        ("Eli speaks French and Thai. Which languages?", "languages", ["French", "Thai"]),
    ),
    *_facts(
        list[int],
        ("The winning numbers are 4, 17 and 23. Which numbers won?", "numbers", [4, 17, 23]),
        ("She scored 88 and 91 in the two tests. What were her scores?", "scores", [88, 91]),
        ("The bids were 1,200 and 1,450. What were the bids?", "bids", [1200, 1450]),
    ),
    *_facts(
        Literal["red", "green", "blue"],
        ("The kite is blue. What colour is the kite?", "colour", "blue"),
        ("Sam painted the fence green. What colour is it now?", "colour", "green"),
        ("The red bus is late. What colour is the bus?", "colour", "red"),
    ),
    *_facts(
        Literal["low", "medium", "high"],
        ("This ticket has high priority. What is its priority?", "priority", "high"),
        ("The risk of rain is low. How great is the risk?", "risk", "low"),
        ("The sauce is of medium heat. How hot is it?", "heat", "medium"),
    ),
    *_facts(
        Literal["cash", "card", "transfer"],
        ("Jo paid by card. How did Jo pay?", "method", "card"),
        ("The rent was paid in cash. How was it paid?", "method", "cash"),
        ("Uma settled the bill by transfer. How did she pay?", "method", "transfer"),
    ),
    *_facts(
        date,
        ("Date: 22/12/2017. What is the date?", "date", date(2017, 12, 22)),
        ("The lease ends on 31 August 2027. When does it end?", "end", date(2027, 8, 31)),
        ("The bill is due on 11/28/2023. When is it due?", "due", date(2023, 11, 28)),
        ("Kim was born on March 5, 1990. When was Kim born?", "born", date(1990, 3, 5)),
        ("The release came out on 2021-06-09. When did it come out?", "day", date(2021, 6, 9)),
        ("Delivered on 17.02.2020. When was it delivered?", "delivered", date(2020, 2, 17)),
        ("We met on the 3rd of July 2015. When did we meet?", "met", date(2015, 7, 3)),
        ("Issued 14-Jan-24, at the main desk. When was it issued?", "issued", date(2024, 1, 14)),
        ("Der Vertrag endet am 9. März 2026. Wann endet er?", "ende", date(2026, 3, 9)),
        ("Ordered 2 May 2022, shipped 19 May 2022. When was it shipped?", "shipped", date(2022, 5, 19)),
    ),
    *_facts(
        time,
        ("The train leaves at 3:45 pm. When does it leave?", "departure", time(15, 45)),
        ("The shop opens at 09:30. When does it open?", "opens", time(9, 30)),
        ("Dinner is at 7 PM. When is dinner?", "dinner", time(19)),
        ("The alarm is set for 6:15 a.m. When does it ring?", "alarm", time(6, 15)),
        ("The log stopped at 23:59:07. When did it stop?", "stopped", time(23, 59, 7)),
    ),
    *_facts(
        datetime,
        ("The call is on 14 June 2024 at 2:30 pm. When is the call?", "start", datetime(2024, 6, 14, 14, 30)),
        ("Printed 25/12/2018 20:13:39. When was it printed?", "printed", datetime(2018, 12, 25, 20, 13, 39)),
        ("We land at 8 am on October 2, 2025. When do we land?", "landing", datetime(2025, 10, 2, 8)),
    ),
    *_facts(
        timedelta,
        ("The film lasts 95 minutes. How long is it?", "length", timedelta(minutes=95)),
        ("The drive takes 2 hours and 30 minutes. How long is it?", "drive", timedelta(hours=2.5)),
        ("The trial runs for 14 days. How long does it run?", "trial", timedelta(days=14)),
        ("Rest the dough for three hours. How long does it rest?", "rest", timedelta(hours=3)),
    ),
    Fact("Call us on 555-0142. What is the number?", "phone", r"\d{3}-\d{4}", "555-0142"),
    Fact("The ZIP code is 94110. What is the ZIP code?", "zip", r"\d{5}", "94110"),
    Fact("Your booking code is QX-4821. What is the code?", "code", r"[A-Z]{2}-\d{4}", "QX-4821"),
    Fact("The herd has 340 cows. How many cows?", "cows", r"\d+", "340"),
    Fact("The hall has 2,600 seats. How many seats?", "seats", r"\d+", "2600"),
    Fact("Pavel lives in Brno. Where does he live?", "city", r"[A-Z][a-z]+", "Brno"),
    Fact("The coach is Nina Okafor. Who is the coach?", "coach", r"[A-Z][a-z]+ [A-Z][a-z]+", "Nina Okafor"),
    Fact("The server is at 10.0.3.17. What is its address?", "ip", r"\d{1,3}(\.\d{1,3}){3}", "10.0.3.17"),
    Fact("We run version 4.12.1. Which version?", "version", r"\d+\.\d+\.\d+", "4.12.1"),
    Fact("The lamp is on. Is the lamp on?", "is_on", r"yes|no", "yes"),
    Fact("The fair is on 8 April 2019. When is it?", "day", r"\d{4}-\d{2}-\d{2}", "2019-04-08"),
    Fact("Mail bo@site.com today. Which address?", "email", r"[a-z]+@[a-z]+\.[a-z]+", "bo@site.com"),
    Fact("The sofa is grey. What colour is it?", "colour", r"[a-z]+", "grey"),
]

HELD_OUT = [
    *_facts(
        int,
        ("Noor has run 14 marathons. How many marathons has Noor run?", "marathons", 14),
        ("The festival drew 86,300 visitors. How many visitors came?", "visitors", 86300),
        ("The school was founded in 1874. In what year was it founded?", "year", 1874),
        ("Pack 5 shirts and 9 socks. How many socks?", "socks", 9),
        ("The diver was at -30 metres. What was the depth?", "depth", -30),
        ("The grant is worth €45,000. How large is the grant?", "amount", 45000),
        ("The quartet has four members. How many members has it?", "members", 4),
        ("The video has 3,020,118 views. How many views?", "views", 3020118),
        ("Take bus 62 from stop 8. Which bus should I take?", "bus", 62),
        ("The book has 512 pages. How many pages does it have?", "pages", 512),
    ),
    *_facts(
        float,
        ("The baby weighed 3.6 kg. What did the baby weigh?", "weight", 3.6),
        ("The peak is 4,807.8 m high. How high is it?", "height", 4807.8),
        ("The hotel is rated 4.5 out of 5. What is its rating?", "rating", 4.5),
        ("The freezer is at -18.5 degrees. What is its temperature?", "temperature", -18.5),
        ("The dose is 0.25 mg. What is the dose?", "dose", 0.25),
        ("The plank is 2,4 metres long. How long is it?", "length", 2.4),
    ),
    *_facts(
        Decimal,
        ("The repair cost $2,089.95. What did it cost?", "cost", Decimal("2089.95")),
        ("Postage is €4.20. How much is postage?", "postage", Decimal("4.20")),
        ("We refunded USD 310.00 today. How much was refunded?", "refund", Decimal("310")),
        ("The fee is 74,50 €. What is the fee?", "fee", Decimal("74.50")),
        ("Her salary is £52,400. What is her salary?", "salary", Decimal("52400")),
    ),
    *_facts(
        bool,
        ("The museum is free for children. Is it free for children?", "free", True),
        ("The flat has no balcony. Does the flat have a balcony?", "has_balcony", False),
        ("Iris can swim. Can Iris swim?", "swims", True),
        ("The contract has not been signed. Is the contract signed?", "signed", False),
        ("This phone is waterproof. Is the phone waterproof?", "waterproof", True),
        ("Parking is not available. Is parking available?", "parking", False),
        ("The backup finished successfully. Did the backup succeed?", "succeeded", True),
        ("Leo failed the exam. Did Leo pass the exam?", "passed", False),
    ),
    *_facts(
        str,
        ("Hana was born in Osaka. Where was Hana born?", "birthplace", "Osaka"),
        ("The film was directed by Agnes Varda. Who directed it?", "director", "Agnes Varda"),
        ("Their dog is a beagle. What breed is the dog?", "breed", "beagle"),
        ("The order ships from Acme Tools. Who ships it?", "shipper", "Acme Tools"),
        ("My username is kestrel_88. What is my username?", "username", "kestrel_88"),
        ("The river here is the Danube. Which river is it?", "river", "Danube"),
        ("Felix studies chemistry. What does Felix study?", "subject", "chemistry"),
    ),
    *_facts(
        list[str],
        ("The flag is black, red and gold. Which colours?", "colours", ["black", "red", "gold"]),
        ("Mei, Joel and Tara signed. Who signed?", "signers", ["Mei", "Joel", "Tara"]),
        ("We grow apples and pears. What do we grow?", "crops", ["apples", "pears"]),
    ),
    *_facts(
        list[int],
        ("The children are 3, 8 and 11. What are their ages?", "ages", [3, 8, 11]),
        ("Rooms 101 and 305 are free. Which rooms are free?", "rooms", [101, 305]),
    ),
    *_facts(
        Literal["small", "medium", "large"],
        ("Zed ordered a large pizza. What size was it?", "size", "large"),
        ("The shirt is size small. What size is the shirt?", "size", "small"),
    ),
    *_facts(
        Literal["north", "south", "east", "west"],
        ("The wind blows from the west. Where does it come from?", "direction", "west"),
        ("The garden faces south. Which way does it face?", "direction", "south"),
    ),
    *_facts(
        Literal["open", "closed", "pending"],
        ("The claim is still pending. What is its status?", "status", "pending"),
        ("The case was closed last week. What is its status?", "status", "closed"),
    ),
    *_facts(
        date,
        ("Invoice date: 27/03/2019. What is the invoice date?", "date", date(2019, 3, 27)),
        ("The wedding is on 6 September 2025. When is it?", "day", date(2025, 9, 6)),
        ("The warranty expires on 07/19/2026. When does it expire?", "expires", date(2026, 7, 19)),
        ("He retired on December 14th, 2008. When did he retire?", "retired", date(2008, 12, 14)),
        ("Paid on 30.06.2021 in full. When was it paid?", "paid", date(2021, 6, 30)),
        ("The exam is on Feb 3, 2024. When is the exam?", "exam", date(2024, 2, 3)),
        ("Le bail commence le 15 avril 2023. Quand commence-t-il ?", "debut", date(2023, 4, 15)),
    ),
    *_facts(
        time,
        ("The concert starts at 8:30 pm. When does it start?", "start", time(20, 30)),
        ("Check-out is at 11 am. When is check-out?", "check_out", time(11)),
        ("The ferry docks at 17:05. When does it dock?", "docks", time(17, 5)),
        ("The last bus goes at 11:40 PM. When does it go?", "last_bus", time(23, 40)),
    ),
    *_facts(
        datetime,
        ("Surgery is on May 9, 2023 at 7:15 am. When is it?", "at", datetime(2023, 5, 9, 7, 15)),
        ("Logged in 28/02/2021 16:02. When was that?", "login", datetime(2021, 2, 28, 16, 2)),
    ),
    *_facts(
        timedelta,
        ("Bake it for 40 minutes. How long does it bake?", "baking", timedelta(minutes=40)),
        ("The flight takes 11 hours. How long is the flight?", "flight", timedelta(hours=11)),
        ("The course lasts six weeks. How long is it?", "course", timedelta(weeks=6)),
    ),
    Fact("Ring (415) 555-0199 for a table. What is the number?", "phone", r"\(\d{3}\) \d{3}-\d{4}", "(415) 555-0199"),
    Fact("The PIN is 7305. What is the PIN?", "pin", r"\d{4}", "7305"),
    Fact("We fly on LH441 tonight. What is the flight number?", "flight", r"[A-Z]{2}\d{2,4}", "LH441"),
    Fact("The farm has 1,850 sheep. How many sheep?", "sheep", r"[0-9]+", "1850"),
    Fact("The pilot is Amara. Who is the pilot?", "pilot", r"[A-Z][a-z]+", "Amara"),
    Fact("The logo's colour is #1a73e8. What is the colour?", "colour", r"#[0-9a-f]{6}", "#1a73e8"),
    Fact("The soup costs 6.50 here. What is the price?", "price", r"\d+\.\d\d", "6.50"),
    Fact("Doors close at 21:45. When do they close?", "closing", r"\d\d:\d\d", "21:45"),
    Fact("Track parcel ZX90017 online. What is its number?", "number", r"[A-Z0-9]{7}", "ZX90017"),
]
# fmt: on
