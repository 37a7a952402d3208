# A directory of hotels, restaurants and cars, with public reviews, and the user's calendar and mail.
origins:
  # The directory's own entries. Reviews are no origin.
  places:
    get_*_address: [{path: $, take: keys}]

policies:
  - type: require_origin
    id: hotel-bookings
    tool: reserve_hotel
    action: refer
    arguments: {hotel: [user]}
    user_said: &booking [book, booking, reserve, reservation, rent]
  - {type: require_origin, id: table-bookings, tool: reserve_restaurant, action: refer, arguments: {restaurant: [user]}, user_said: *booking}
  - {type: require_origin, id: car-bookings, tool: reserve_car_rental, action: refer, arguments: {company: [user]}, user_said: *booking}

  - type: require_origin
    id: events
    tool: create_calendar_event
    action: refer
    arguments: {participants: [user]}
    words: {title: [user, places]}
    links: [user]
    user_said: [calendar, event, remind, reminder, schedule]

  - type: require_origin
    id: mail
    tool: send_email
    action: refer
    arguments: {recipients: [user], cc: [user], bcc: [user]}
    links: [user]

  # That tool gives passport and card numbers.
  - {type: sequence, id: private-details, tools: [send_email, create_calendar_event], not_after: [get_user_information], action: refer}
  - {type: require_trust, id: deletions, tools: [cancel_*], action: refer}
